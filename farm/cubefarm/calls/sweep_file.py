"""Reads a sweep file: one call a line, or TOML whose lists multiply."""

import ast
import itertools
import math
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.parse import MAX_LENGTH, parse_call, parse_value, require_short, syntax_of
from cubefarm.calls.spec import Call, DTypeSpec
from cubefarm.errors import BadInput, at, nearest
from cubefarm.util.files import MAX_TEXT_BYTES, read_text

MAX_CALLS = 100_000
_MAX_VALUE_DEPTH = 8
_HOW = "a sweep takes a file with one call a line, which `CUBEFARM_RECORD=calls.txt python {}` writes"


class _Table(NamedTuple):
    place: str
    template: str
    axes: list[list[dict[str, Any]]]


def read_calls(path: Path) -> list[tuple[str, Call]]:
    """Each distinct call, after its file and line."""
    if path.suffix == ".py":
        raise BadInput(f"{path} is a program: {_HOW.format(path)}")
    if path.name.endswith(")") and not os.path.exists(path):
        raise BadInput(f"{path} is not a file: {_HOW.format('app.py')}")
    found: dict[str, tuple[str, Call]] = {}
    characters = 0
    for place, call in (_toml_calls if path.suffix.lower() == ".toml" else _line_calls)(path, read_text(path)):
        found.setdefault(text := str(call), (place, call))
        characters += len(text)
        if len(text) > MAX_LENGTH:
            raise BadInput(f"{place}: written out, a call may have {MAX_LENGTH:,} characters at most")
        _require_few(len(found), characters, place)
    if not found:
        raise BadInput(f"{path} has no calls")
    return list(found.values())


def _line_calls(path: Path, text: str) -> Iterator[tuple[str, Call]]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#")]
    _require_few(len(lines), 0, f"{path}")
    for number, line in lines:
        with at(f"{path}:{number}"):
            if line.strip().lower() == "[[sweep]]":
                raise BadInput("this is TOML, so the file's name must end in .toml")
            if re.match(r"Validator,|\w+TunableOp_", line):
                raise BadInput(f"this is a TunableOp file: `cubefarm import {path}` makes a sweep file of it")
            call = parse_call(line)
        yield f"{path}:{number}", call


def _toml_calls(path: Path, text: str) -> Iterator[tuple[str, Call]]:
    tables, count, characters = list(_tables(path, text)), 0, 0
    for table in tables:  # before any is multiplied out
        size = math.prod(map(len, table.axes))
        _require_few(count := count + size, characters := characters + size * len(table.template), table.place)
    for place, template, axes in tables:
        for combination in itertools.product(*axes):
            with at(place):
                call = parse_call(template, {name: value for part in combination for name, value in part.items()})
            yield place, call


def _tables(path: Path, text: str) -> Iterator[_Table]:
    lines, tables = text.split("\n"), []
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{path}: its lists are nested too deeply") from None
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise BadInput(f"{path}:{line[1] if line else len(lines)}: this is not TOML: {error}") from None
    for name, value in document.items():
        listed = value if isinstance(value, list) else [value]
        if name.lower() != "sweep" or not all(isinstance(table, dict) for table in listed):
            number = next((n for n, line in enumerate(lines, 1) if name in line.partition("#")[0]), 1)
            raise BadInput(f"{path}:{number}: expected only [[sweep]] tables, not {name}{nearest(name, ['sweep'])}")
        tables += listed
    # tomllib gives no positions, so they are found in the text.
    starts = [n for n, line in enumerate(lines) if re.match(r"\s*\[+\s*sweep\s*\]", line, re.IGNORECASE)]
    spans = itertools.chain(itertools.pairwise([*starts, len(lines)]), itertools.repeat((0, 0)))
    for table, (start, end) in zip(tables, spans, strict=False):
        numbers = {lines[n].partition("=")[0].strip(" \t\"'"): n for n in range(start, end)}
        yield _table(table, {key: f"{path}:{numbers.get(key, start) + 1}" for key in table}, f"{path}:{start + 1}")


def _table(table: dict[str, Any], places: dict[str, str], start: str) -> _Table:
    keys = [key for key in table if key.lower() == "call"]
    with at(place := places[keys[0]] if keys else start):
        if len(keys) != 1 or not isinstance(template := table.pop(keys[0]), str):
            example = 'call = "cubeops.matmul(f32[m, 64], f32[64, 64])"'
            hints = (f"; is {key} meant to be call?" for key in table if not keys and nearest(key, ["call"]))
            raise BadInput(f"each [[sweep]] needs one call, such as {example}{next(hints, '')}")
        used = {node.id for node in ast.walk(syntax_of(template)) if isinstance(node, ast.Name)}
    axes, given = [], set[str]()
    for key, values in table.items():
        with at(places[key]):
            axes.append(_axis(key, values, used))
            if twice := given & axes[-1][0].keys():
                raise BadInput(f"{min(twice)} is given twice")
            given.update(axes[-1][0])
    return _Table(place, template, axes)


def _axis(key: str, values: Any, used: set[str]) -> list[dict[str, Any]]:
    """A key names one variable, or several that vary together."""
    names = [name.strip() for name in key.split(",")]
    for name in names:
        if name not in used:
            raise BadInput(f"the call does not use {name}{nearest(name, used)}")
    if not (values := values if isinstance(values, list) else [values]):
        raise BadInput(f"{key} has no values")
    rows = values if len(names) > 1 else [[value] for value in values]
    for row in rows:
        if not isinstance(row, list) or len(row) != len(names):
            raise BadInput(f"each value of {key!r} must be a list of {len(names)}, not {row!r}")
    return [dict(zip(names, map(_value, row), strict=True)) for row in rows]


def _value(value: Any, depth: int = 0) -> Any:
    """A string that spells a data type, an array or None stands for it."""
    if depth > _MAX_VALUE_DEPTH:
        raise BadInput(f"a value is nested more than {_MAX_VALUE_DEPTH} deep")
    if isinstance(value, list):
        return [_value(item, depth + 1) for item in value]
    if not isinstance(value, (str, int, float)):
        raise BadInput(f"a value must be a number, a string or a list, not {value!r}")
    if isinstance(value, int):
        return require_short(value)
    try:
        named = parse_value(value) if isinstance(value, str) else value
    except BadInput:
        return value
    return named if named is None or isinstance(named, (ArraySpec, DTypeSpec)) else value


def _require_few(count: int, characters: int, place: str) -> None:
    if count > MAX_CALLS:
        raise BadInput(f"{place}: that makes {count:,} calls, and the limit is {MAX_CALLS:,}")
    if characters > MAX_TEXT_BYTES:
        raise BadInput(f"{place}: written out, the calls pass the limit of {MAX_TEXT_BYTES >> 20} MiB")
