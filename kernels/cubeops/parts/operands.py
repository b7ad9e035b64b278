"""Arrays as a plan sees them: a shape, strides and a type, from any library."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array

# A subclass that overrides one of these means more than its memory holds, such as a mask or a unit.
_ARITHMETIC_METHODS = (
    "__array_ufunc__", "__array_function__", "__matmul__", "sum", "prod", "mean", "min", "max", "argmin", "argmax",
)  # fmt: skip
_LITERALS = list, tuple, int, float, complex, np.generic


class Operand(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    type: cj.Type

    @classmethod
    def of(cls, value: Any) -> "Operand":
        array = as_array(value)
        type = cj.type_of(array.dtype)
        if type.is_complex:
            raise TypeError(f"cubeops takes real numbers, not {array.dtype}")
        return cls(tuple(map(int, array.shape)), tuple(map(int, arrays.strides(array))), type)  # a tracer wraps sizes


def as_array(value: Any) -> Array:
    """An array whose strides are whole elements. Values with equal shapes, strides and types give equal layouts."""
    if arrays.library(value) in ("cupy", "torch"):
        return value
    kind = type(value)
    if not isinstance(value, (np.ndarray, *_LITERALS)):
        raise TypeError(f"cubeops takes NumPy, CuPy and PyTorch arrays, not a {kind.__name__}")
    if isinstance(value, np.ndarray) and kind is not np.ndarray and _has_own_arithmetic(kind):
        raise TypeError(f"a {kind.__name__} has arithmetic of its own, which cubeops would ignore: pass a plain array")
    array = np.asarray(value)
    return array if is_plain(array) else array.astype(array.dtype.newbyteorder("="))


def _has_own_arithmetic(kind: type) -> bool:
    return any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC_METHODS)


def is_plain(value: Any) -> bool:
    """Whether it is a NumPy array that a kernel can read as it is."""
    return type(value) is np.ndarray and value.dtype.isnative and not any(s % value.itemsize for s in value.strides)


def as_result(array: Array) -> Array:
    """NumPy returns a scalar for no axes."""
    return array[()] if isinstance(array, np.ndarray) and not array.ndim else array


def array_module(array: Array) -> ModuleType:
    return import_module(arrays.library(array) or "numpy")


def overwrite(array: Array, new_values: Callable[[Array], Array]) -> None:
    """Replaces its values by a function of them, in place, so that it keeps its layout."""
    if arrays.library(array) == "torch":
        array = array.detach()
    distinct = array[tuple(slice(None if stride else 1) for stride in arrays.strides(array))]  # of a broadcast array
    distinct[...] = arrays.converted(new_values(distinct), cj.type_of(array.dtype).name)


def ceil_div(size: Any, step: Any) -> Any:
    return (size + (step - 1)) // step


def round_up(size: Any, step: Any) -> Any:
    return ceil_div(size, step) * step


def even_block(size: int, most: int, step: int, at_least: int = 1) -> int:
    """A multiple of `step`, near `most` or under it, that cuts `size` into `at_least` nearly equal blocks or more."""
    blocks = round_up(max(ceil_div(size, max(most // step, 1) * step), 1), at_least)
    return max(round_up(ceil_div(size, blocks), step), step)
