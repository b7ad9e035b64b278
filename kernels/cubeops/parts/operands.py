"""Arrays as a plan sees them: a shape, strides and a type, from any library."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array


class Operand(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    type: cj.Type

    @classmethod
    def of(cls, array: Array) -> "Operand":
        return cls(tuple(array.shape), arrays.strides(array), cj.type_of(array.dtype))

    @classmethod
    def of_numpy(cls, shape: tuple[int, ...], byte_strides: tuple[int, ...], dtype: np.dtype) -> "Operand":
        """Right for aligned arrays, which are the only ones that launch."""
        return cls(shape, tuple(stride // dtype.itemsize for stride in byte_strides), cj.type_of(dtype))


def as_array(value: Any) -> Array:
    """Lists and scalars become NumPy arrays. Misaligned or byte-swapped ones are copied."""
    if (library := arrays.library(value)) == "cupy":
        return value
    if library == "torch":
        return value.resolve_neg() if value.is_neg() else value  # now, since resolving changes the strides
    array = np.asarray(value)
    if array.dtype.isnative and array.flags.aligned and not any(stride % array.itemsize for stride in array.strides):
        return array
    return array.astype(array.dtype.newbyteorder("="))


def as_result(array: Array) -> Array:
    """NumPy returns a scalar for no axes."""
    return array[()] if isinstance(array, np.ndarray) and not array.ndim else array


def array_module(array: Array) -> ModuleType:
    """NumPy or CuPy: references are given nothing else."""
    return import_module(arrays.library(array) or "numpy")


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1]
    for size in reversed(shape):
        strides.insert(0, strides[0] * size)
    return tuple(strides[1:])


def ceil_div(size: Any, step: Any) -> Any:
    return (size + (step - 1)) // step


def round_up(size: Any, step: Any) -> Any:
    return ceil_div(size, step) * step


def even_block(size: int, most: int, step: int, at_least: int = 1) -> int:
    """A multiple of `step`, near `most` or under it, that cuts `size` into `at_least` nearly equal blocks or more."""
    blocks = round_up(max(ceil_div(size, max(most // step, 1) * step), 1), at_least)
    return max(round_up(ceil_div(size, blocks), step), step)
