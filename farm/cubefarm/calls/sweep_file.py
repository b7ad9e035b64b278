"""Reads a sweep file: one call a line, or TOML whose lists multiply and whose ranges the sweep picks from."""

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
from cubefarm.calls.ranged import DEFAULT_SIZES, MAX_SIZES, RangedCall, is_range, parse_range
from cubefarm.calls.spec import Call, DTypeSpec
from cubefarm.errors import BadInput, at, nearest
from cubefarm.predict.ranges import next_sizes
from cubefarm.util.files import MAX_TEXT_BYTES, read_text

MAX_CALLS = 100_000
_MAX_VALUE_DEPTH = 8
_HOW = "a sweep takes a file with one call a line, which `CUBEFARM_RECORD=calls.txt python {}` writes"


class _Table(NamedTuple):
    place: str
    template: str
    axes: list[list[dict[str, Any]]]
    ranges: dict[str, range]
    limit: int  # of the calls to time from the ranges, for each combination of the axes


class SweepFile(NamedTuple):
    calls: list[tuple[str, Call]]  # each distinct one after its file and line, with the first sizes of each range
    ranged: list[RangedCall]


def read_calls(path: Path) -> list[tuple[str, Call]]:
    return read_sweep_file(path).calls


def read_sweep_file(path: Path) -> SweepFile:
    if path.suffix == ".py":
        raise BadInput(f"{path} is a program: {_HOW.format(path)}")
    if path.name.endswith(")") and not os.path.exists(path):
        raise BadInput(f"{path} is not a file: {_HOW.format('app.py')}")
    found: dict[str, tuple[str, Call]] = {}
    characters = 0
    calls: Iterator[tuple[str, Call]]
    ranged: list[RangedCall] = []
    if path.suffix.lower() == ".toml":
        tables = _few_tables(path, read_text(path))
        ranged = [each for table in tables if table.ranges for each in _combinations(table)]
        calls = itertools.chain.from_iterable(map(_table_calls, tables))
    else:
        calls = _line_calls(path, read_text(path))
    for place, call in calls:
        found.setdefault(text := str(call), (place, call))
        characters += len(text)
        if len(text) > MAX_LENGTH:
            raise BadInput(f"{place}: written out, a call may have {MAX_LENGTH:,} characters at most")
        _require_few(len(found), characters, place)
    if not found:
        raise BadInput(f"{path} has no calls")
    return SweepFile(list(found.values()), ranged)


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


def _few_tables(path: Path, text: str) -> list[_Table]:
    """Refuses too many calls before any is multiplied out."""
    tables = list(_tables(path, text))
    count, characters = 0, 0
    for table in tables:
        size = math.prod(map(len, table.axes)) * min(table.limit, math.prod(map(len, table.ranges.values())))
        count += size
        characters += size * len(table.template)
        _require_few(count, characters, table.place)
    return tables


def _combinations(table: _Table) -> Iterator[RangedCall]:
    for combination in itertools.product(*table.axes):
        variables = {name: value for part in combination for name, value in part.items()}
        yield RangedCall(table.place, table.template, variables, table.ranges, table.limit)


def _table_calls(table: _Table) -> Iterator[tuple[str, Call]]:
    first_sizes = next_sizes(list(table.ranges.values()), table.limit, {})  # with no range, one empty tuple
    for each in _combinations(table):
        for sizes in first_sizes:
            yield table.place, each.call_at(sizes)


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
    axes, ranges, given, limit = [], {}, set[str](), DEFAULT_SIZES
    for key, values in table.items():
        with at(places[key]):
            if key.lower() == "sizes" and key not in used:
                limit = _limit(values, has_range=any(map(is_range, table.values())))
                continue
            names = _names(key, used)
            if twice := given.intersection(names):
                raise BadInput(f"{min(twice)} is given twice")
            given.update(names)
            if len(names) == 1 and (span := parse_range(values)):
                ranges[names[0]] = span
            else:
                axes.append(_axis(key, names, values))
    return _Table(place, template, axes, ranges, limit)


def _limit(value: Any, has_range: bool) -> int:
    if not has_range:
        raise BadInput(
            'sizes says how many sizes of a range to time, and this table has no range such as m = "1..8192"'
        )
    if type(value) is not int or not 1 <= value <= MAX_SIZES:
        raise BadInput(f"sizes must be a whole number from 1 to {MAX_SIZES:,}, not {value!r}")
    return value


def _names(key: str, used: set[str]) -> list[str]:
    """A key names one variable, or several that vary together."""
    names = [name.strip() for name in key.split(",")]
    for name in names:
        if name not in used:
            raise BadInput(f"the call does not use {name}{nearest(name, used)}")
    return names


def _axis(key: str, names: list[str], values: Any) -> list[dict[str, Any]]:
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
    if is_range(value):
        raise BadInput(f'a range stands alone, as in m = "{value}", and not in a list')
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
