"""The axes that a kernel only walks over, such as a matmul's batches."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import cubejit as cj

_USUAL_AXES = 4


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array


def merged(axes: Iterable[Axis], arrays: int) -> tuple[Axis, ...]:
    """The fewest axes that visit the same elements in the same order. At least one."""
    kept: list[Axis] = []
    for size, strides in (axis for axis in axes if axis.size != 1):
        if kept and kept[-1].strides == tuple(size * stride for stride in strides):
            size *= kept.pop().size
        kept.append(Axis(size, strides))
    return tuple(kept) or (Axis(1, (0,) * arrays),)


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def padded(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Their number is comptime, and no key has it. Axes of one element let all usual ranks share a binary."""
    return axes + (Axis(1, (0,) * len(axes[0].strides)),) * (_USUAL_AXES - len(axes))


@cj.function
def split_index(index: Any, size: Any) -> tuple[Any, Any]:
    """In a kernel: divmod, which is slow for a small cube, and needless where the size is 1."""
    return divmod(index, size) if size > 1 else (index, cj.i64(0))


@cj.function
def offsets(axes: tuple[Axis, ...], index: Any) -> list[Any]:
    """In a kernel: where the element with this row-major index is in each array."""
    found = [cj.i64(0)] * len(axes[0].strides)
    for size, strides in reversed(axes[1:]):
        if size > 1:
            index, position = divmod(index, size)
            found = [offset + position * stride for offset, stride in zip(found, strides, strict=True)]
    return [offset + index * stride for offset, stride in zip(found, axes[0].strides, strict=True)]
