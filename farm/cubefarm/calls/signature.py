"""What the look-up remembers a call by: types, shapes, strides, devices and literals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cubefarm.calls.spec import LITERALS, is_dtype
from cubejit import arrays

_readers: dict[type, Callable[[Any], tuple]] = {}
_MAX_TYPES = 1024


def signature(value: Any) -> tuple:
    """Hashable, and equal only for values that the call notation writes alike or cannot write."""
    return (_readers.get(type(value)) or _new_reader(value))(value)


def _new_reader(value: Any) -> Callable[[Any], tuple]:
    if len(_readers) > _MAX_TYPES:
        _readers.clear()
    reader = _readers[type(value)] = _reader(value)
    return reader


def _reader(value: Any) -> Callable[[Any], tuple]:
    kind = type(value)
    match arrays.library(value):
        case "numpy":
            return lambda array: (array.shape, array.strides, array.dtype)
        case "cupy":
            return lambda array: (array.data.device_id, array.shape, array.strides, array.dtype)
        case "torch":
            return lambda tensor: (tensor.get_device(), tensor.shape, tensor.stride(), tensor.dtype)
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
