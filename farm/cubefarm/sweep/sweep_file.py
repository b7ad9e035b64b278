"""Reads a sweep file: one call a line, or TOML whose lists multiply."""

import ast
import itertools
import math
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cubefarm.calls import ArraySpec, Call, DTypeSpec
from cubefarm.errors import BadInput, nearest
from cubefarm.notation import parse_call, parse_value, syntax_of

MAX_CALLS, MAX_BYTES = 100_000, 32 << 20


def read_calls(path: Path) -> list[tuple[str, Call]]:
    """Each distinct call, after its file and line."""
    text = read_text(path)
    found: dict[str, tuple[str, Call]] = {}
    for place, call in (_toml_calls if path.suffix.lower() == ".toml" else _line_calls)(path, text):
        found.setdefault(str(call), (place, call))
    if not found:
        raise BadInput(f"{path} has no calls")
    return list(found.values())


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8")
    return text.replace("\N{NO-BREAK SPACE}", " ")


@contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def _line_calls(path: Path, text: str) -> Iterator[tuple[str, Call]]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#")]
    _require_few(len(lines), f"{path}")
    for number, line in lines:
        with at(f"{path}:{number}"):
            if line.strip().lower() == "[[sweep]]":
                raise BadInput("this is TOML, so the file's name must end in .toml")
            call = parse_call(line)
        yield f"{path}:{number}", call


def _toml_calls(path: Path, text: str) -> Iterator[tuple[str, Call]]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise BadInput(f"{path}:{line[1] if line else text.count(chr(10)) + 1}: {error}") from None
    lines, tables = text.split("\n"), []
    for name, value in document.items():
        listed = value if isinstance(value, list) else [value]
        if name.lower() != "sweep" or not all(isinstance(table, dict) for table in listed):
            line_number = next((n for n, line in enumerate(lines, 1) if name in line.partition("#")[0]), 1)
            raise BadInput(
                f"{path}:{line_number}: expected only [[sweep]] tables, not {name}{nearest(name, ['sweep'])}"
            )
        tables += listed
    starts = [n for n, line in enumerate(lines) if re.match(r"\s*\[+\s*sweep\s*\]", line, re.IGNORECASE)]
    total = 0
    for table, start in zip(tables, starts + [0] * len(tables), strict=False):

        def place_of(key: str, start: int = start) -> str:
            pattern = re.compile(rf"""\s*["']?{re.escape(key)}["']?\s*=""", re.IGNORECASE)
            return f"{path}:{next((n for n in range(start, len(lines)) if pattern.match(lines[n])), start) + 1}"

        templates = [table.pop(key) for key in list(table) if key.lower() == "call"]
        place = place_of("call") if templates else f"{path}:{start + 1}"
        with at(place):
            if len(templates) != 1 or not isinstance(template := templates[0], str):
                raise BadInput(
                    'each [[sweep]] needs one call, such as call = "cubeops.matmul(f32[m, 64], f32[64, 64])"'
                )
            used = {node.id for node in ast.walk(syntax_of(template)) if isinstance(node, ast.Name)}
        axes = []
        for key, values in table.items():
            with at(place_of(key) if len(tables) < 1000 else place):
                axes.append(_axis(key, values, used))
        total += math.prod(map(len, axes))
        _require_few(total, place)
        for combination in itertools.product(*axes):
            with at(place):
                call = parse_call(template, {name: value for part in combination for name, value in part.items()})
            yield place, call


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


def _value(value: Any) -> Any:
    """A string that spells a data type, an array or None stands for it."""
    if isinstance(value, list):
        return list(map(_value, value))
    if not isinstance(value, (str, int, float)):
        raise BadInput(f"a value must be a number, a string or a list, not {value!r}")
    try:
        named = parse_value(value) if isinstance(value, str) else value
    except BadInput:
        return value
    return named if named is None or isinstance(named, (ArraySpec, DTypeSpec)) else value


def _require_few(count: int, place: str) -> None:
    if count > MAX_CALLS:
        raise BadInput(f"{place}: that makes {count:,} calls, and the limit is {MAX_CALLS:,}")
