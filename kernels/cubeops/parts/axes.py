"""The axes that a kernel only walks over, such as a matmul's batches."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array


def merged(axes: Iterable[Axis], arrays: int) -> tuple[Axis, ...]:
    """The fewest axes that visit the same elements in the same order. At least one, so that ranks share binaries."""
    kept: list[Axis] = []
    for size, strides in (axis for axis in axes if axis.size != 1):
        if kept and kept[-1].strides == tuple(size * stride for stride in strides):
            size *= kept.pop().size
        kept.append(Axis(size, strides))
    return tuple(kept) or (Axis(1, (0,) * arrays),)


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def offsets(axes: tuple[Axis, ...], index: Any) -> list[Any]:
    """Where the element with this row-major index is in each array."""
    positions: list[Any] = []
    for axis in reversed(axes[1:]):
        index, position = divmod(index, axis.size)
        positions.insert(0, position)
    columns = zip(*(axis.strides for axis in axes), strict=True)
    return [sum(at * stride for at, stride in zip([index, *positions], strides, strict=True)) for strides in columns]
