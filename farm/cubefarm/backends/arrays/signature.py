"""What the look-up remembers a call by: classes, shapes, strides, devices and literals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cubefarm.backends.arrays import library_of_class
from cubefarm.calls.spec import LITERALS, is_dtype

readers: dict[type, Callable[[Any], tuple]] = {}
_MAX_TYPES = 1024


def signature(value: Any) -> tuple:
    """Hashable, and equal only for values that a call describes alike."""
    return (readers.get(type(value)) or new_reader(value))(value)


def new_reader(value: Any) -> Callable[[Any], tuple]:
    if len(readers) > _MAX_TYPES:
        readers.clear()
    reader = readers[type(value)] = _reader(value)
    return reader


def _reader(value: Any) -> Callable[[Any], tuple]:
    kind: Any = type(value)
    if library := library_of_class(kind):
        return library.signature_reader(kind)
    if kind in LITERALS or kind is type or isinstance(value, (np.number, np.bool_)) or is_dtype(value):
        return lambda scalar: (kind, scalar)
    if isinstance(value, np.generic):  # bfloat16 and the like
        return lambda scalar: (kind, scalar.tobytes())
    if kind in (list, tuple):
        return lambda items: (kind, tuple(map(signature, items)))
    if kind is dict:
        return lambda items: (kind, tuple(items), tuple(map(signature, items.values())))
    if kind is set:
        return lambda items: (kind, frozenset(items))
    return lambda _: (kind, None)
