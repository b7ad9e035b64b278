"""`print` at run time. On the host a kernel logs its values, and Python formats them when the launch has ended."""

import ctypes
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from cubejit.dtypes import numpy_dtype
from cubejit.ir.builder import emit
from cubejit.ir.nodes import Op, Value
from cubejit.ir.types import f32, f64, i64, u64
from cubejit.ops.casts import bitcast, cast, is_complex, marked

_LOG_WORDS = 1 << 20
# A record is the address of its template, then a word for each value.
_LOG = f"""extern "C" {{ u64 cubejit_log[{_LOG_WORDS}], cubejit_logged; }}
template <class... Words> static void log_words(Words... given) {{
    const u64 words[] = {{u64(given)...}}, count = sizeof...(given);
    const u64 start = __atomic_fetch_add(&cubejit_logged, count, __ATOMIC_RELAXED);
    if (start + count < {_LOG_WORDS}) __builtin_memcpy(cubejit_log + start, words, sizeof words);
    else if (start < {_LOG_WORDS}) cubejit_log[start] = 0;
}}"""
_PRINT = Op("print", cpu_support=_LOG, model_support=(_LOG,))
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
_one_at_a_time = threading.Lock()


class _Field(NamedTuple):
    value: Value
    spec: str


class Text:
    """An f-string that holds run-time values."""

    def __init__(self, parts: list[str | _Field]) -> None:
        self.parts = parts

    @classmethod
    def of_pieces(cls, *pieces: tuple[Any, int, str]) -> "Text | str":
        """Each piece is an object, the code of its conversion (as in !r) and its format."""
        parts: list[str | _Field] = []
        for thing, conversion, spec in pieces:
            if any(isinstance(part, _Field) for part in _parts_of(thing)):
                parts += _parts_of(thing, spec)
            else:
                parts.append(format(_CONVERSIONS[conversion](thing) if conversion > 0 else thing, spec))
        return cls(parts) if any(isinstance(part, _Field) for part in parts) else "".join(map(str, parts))


def print_at_run_time(*things: Any, sep: str | None = " ", end: str | None = "\n", flush: bool = False) -> None:
    parts = _joined([_parts_of(thing) for thing in things], " " if sep is None else sep)
    parts.append("\n" if end is None else end)
    template, for_printf, values = list[Any](), "", []
    for part in parts:
        if isinstance(part, str):
            template.append(part)
            for_printf += part.replace("%", "%%")
            continue
        value, type = marked(part.value, is_python_float=False), part.value.type
        type = f32 if type.is_storage else type
        format(numpy_dtype(type.name).type(0), part.spec)  # a bad format is an error of this line
        template.append([type.name, part.spec])
        for_printf += "%g" if type.is_float else "%llu" if type is u64 else "%lld"
        values.append(cast(value, f64 if type.is_float else u64 if type is u64 else i64))
    words = [bitcast(value, u64) for value in values]
    logged = "".join(f", {{{at}}}" for at in range(len(values)))
    printed = "".join(f", {{{len(values) + at}}}" for at in range(len(values)))
    log = f"log_words({{log}}{logged});"
    op = _PRINT._replace(cpu=log, model=log, cuda=f"printf({{text}}{printed});")
    emit(op, None, *words, *values, log=_literal(json.dumps(template)), text=_literal(for_printf))


def _parts_of(thing: Any, spec: str = "") -> list[str | _Field]:
    if isinstance(thing, Text):
        return list(thing.parts)
    if isinstance(thing, Value):
        if thing.type.width == 1:
            return [_Field(thing, spec)]
        return ["[", *_joined([_parts_of(lane, spec) for lane in thing], " "), "]"]
    if isinstance(thing, tuple) and is_complex(thing):
        return ["(", *_parts_of(thing[0], spec), *_parts_of(thing[1], "+" + spec), "j)"]
    if isinstance(thing, (list, tuple)):
        items = [[repr(item)] if isinstance(item, str) else _parts_of(item) for item in thing]
        if any(isinstance(part, _Field) for item in items for part in item):
            opening, closing = "[]" if isinstance(thing, list) else "()"
            return [opening, *_joined(items, ", "), closing]
    if isinstance(thing, str) and "a run-time " in thing:
        raise TypeError(f"{thing!r} was formatted at compile time; give print the values themselves, or an f-string")
    return [str(thing)]


def _joined(items: list[Any], separator: str) -> list[str | _Field]:
    return [part for item in items for part in (separator, *item)][1:]


def _literal(text: str) -> str:
    """In octal, so that nothing which later rewrites the source can take it for code."""
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'


def prints(library: ctypes.CDLL) -> bool:
    return hasattr(library, "cubejit_logged")


@contextmanager
def printing(library: ctypes.CDLL) -> Iterator[None]:
    """Writes what the library's kernel logs within the block to `sys.stdout`, even if the block raises."""
    logged = ctypes.c_uint64.in_dll(library, "cubejit_logged")
    with _one_at_a_time:
        logged.value = 0
        try:
            yield
        finally:
            log = np.ctypeslib.as_array((ctypes.c_uint64 * _LOG_WORDS).in_dll(library, "cubejit_log"))
            sys.stdout.writelines(_records(log[: logged.value]))
            if logged.value >= _LOG_WORDS:
                print(f"(a launch prints about {_LOG_WORDS} values at most, and the rest are left out)")


def _records(words: np.ndarray) -> Iterator[str]:
    templates: dict[int, list] = {}
    at = 0
    while at < len(words) and (address := int(words[at])):
        if address not in templates:
            templates[address] = json.loads(ctypes.string_at(address))
        at += 1
        for part in templates[address]:
            if isinstance(part, str):
                yield part
                continue
            dtype, spec = numpy_dtype(part[0]), part[1]
            number = words[at].view(np.int64 if dtype.kind in "biu" else np.float64).astype(dtype)
            yield format(number, spec) if spec else str(number)
            at += 1
