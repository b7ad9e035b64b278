"""Unpacks the records of caches and journals, and holds each to the annotations of its NamedTuple."""

import operator
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

import msgpack

T = TypeVar("T")
Reader = Callable[[Any], Any]

MALFORMED = ValueError, TypeError, LookupError, RecursionError  # what bytes of the wrong form raise
LARGEST_NUMBER = 1e100  # so that sums and ratios stay finite
_PLAIN = {NoneType, bool, int, float, str}


def unpack(content: bytes) -> Any:
    return msgpack.unpackb(content, use_list=False)


def typed(kind: type[T], unpacked: Any) -> T:
    return _reader(cast(Any, kind))(unpacked)


@cache
def _reader(kind: Any) -> Reader:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType or NoneType in parts:
        present = _reader(parts[0])
        return lambda value: None if value is None else present(value)
    if origin is dict:
        name, item = map(_reader, parts)
        return lambda value: {name(key): item(each) for key, each in dict.items(value)}
    if origin is tuple and parts[-1] is ...:
        item = _reader(parts[0])
        return lambda value: tuple(map(item, tuple.__iter__(value)))
    if origin is tuple:
        return _fields_reader(tuple, parts)
    if hasattr(kind, "_fields"):
        return _fields_reader(kind, tuple(kind.__annotations__.values()))
    return _SIMPLE[kind]


def _fields_reader(kind: type[tuple], annotations: tuple) -> Reader:
    readers, defaults = list(map(_reader, annotations)), tuple(getattr(kind, "_field_defaults", {}).values())

    def read(value: Any) -> tuple:
        if missing := len(readers) - tuple.__len__(value):
            if not 0 < missing <= len(defaults):
                raise ValueError(f"expected {len(readers)} fields")
            value += defaults[-missing:]
        return tuple.__new__(kind, map(operator.call, readers, value))

    return read


def _number(value: Any) -> float:
    if not abs(value) < LARGEST_NUMBER:
        raise ValueError("expected a finite number")
    return value


def _config_value(value: Any) -> Any:
    return value if type(value) in _PLAIN else tuple(map(_config_value, tuple.__iter__(value)))


# A type's own method raises TypeError for any other type, and costs no Python call.
_SIMPLE: dict[Any, Reader] = {
    str: str.__str__,
    bytes: bytes.__bytes__,
    int: int.__index__,
    bool: bool,
    float: _number,
    Any: _config_value,
}
