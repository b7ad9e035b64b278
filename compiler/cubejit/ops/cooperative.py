"""Cooperative matrices: a tile that a plane holds in registers, with its layout kept out of sight. They run on mma."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from operator import index
from typing import Any, NamedTuple

from cubejit.ir.builder import builder
from cubejit.ir.nodes import Op
from cubejit.ir.types import Type, f16, f32, i32
from cubejit.ops.lines import line
from cubejit.ops.memory import Pointer
from cubejit.ops.mma import mma, mma_position

__all__ = ["Matrix", "matrix"]

_MATRIX = Op("matrix", cuda="", lowest_sm=75)


@dataclass(frozen=True)
class _Layout:
    role: str
    type: Type
    shape: tuple[int, int]
    tile: tuple[int, int]  # the shape of one of mma's fragments

    def places(self) -> Iterator[list[tuple[Any, Any] | None]]:
        """For each fragment, the row and column of each lane. None where a matrix ends in the middle of a fragment."""
        for top, left in product(*map(range, (0, 0), self.shape, self.tile)):
            yield [self._place(top, left, lane) for lane in range(self.tile[0] * self.tile[1] // 32)]

    def _place(self, top: int, left: int, lane: int) -> tuple[Any, Any] | None:
        row, column = mma_position(self.role, self.type, lane, 0)
        if top + row >= self.shape[0] or left + column >= self.shape[1]:
            return None
        row, column = mma_position(self.role, self.type, lane)
        return top + row, left + column


_layout = cache(_Layout)  # a loop may carry only what stays the same object


class Matrix(NamedTuple):
    """A value, like a line: each method returns a new one. Every unit of the plane must take part."""

    layout: _Layout
    fragments: tuple  # row by row

    def fill(self, value: Any) -> "Matrix":
        """The matrix with this value everywhere."""
        return self._replace(fragments=tuple(each.type(value) for each in self.fragments))

    def load(self, start: Pointer, stride: Any, *, column_major: bool = False) -> "Matrix":
        """The matrix read from memory, where a row (or a column) starts every `stride` elements."""
        type = self.layout.type
        fragments = (
            line(type((start + _offset(place, stride, column_major)).load() if place else 0) for place in places)
            for places in self.layout.places()
        )
        return self._replace(fragments=tuple(fragments))

    def store(self, start: Pointer, stride: Any, *, column_major: bool = False) -> None:
        """Writes it, converted to the array's type."""
        for fragment, places in zip(self.fragments, self.layout.places(), strict=True):
            for value, place in zip(fragment, places, strict=True):
                if place:
                    (start + _offset(place, stride, column_major)).store(value)

    def cast(self, type: Type) -> "Matrix":
        """Its elements as another type. An operand keeps the size of its elements."""
        role, shape = self.layout.role, self.layout.shape
        if role != "c" and type.bits != self.layout.type.bits:
            raise TypeError(f"an operand of {self.layout.type} cannot become {type}, which has another layout")
        return Matrix(_layout(role, type, shape, self.layout.tile), tuple(map(type, self.fragments)))

    def add_product(self, a: "Matrix", b: "Matrix") -> "Matrix":
        """This accumulator plus a @ b."""
        (m, k), (rows, n), layout = a.layout.shape, b.layout.shape, self.layout
        if (a.layout.role, b.layout.role, layout.role, k, (m, n)) != ("a", "b", "c", rows, layout.shape):
            described = ", ".join(f'"{each.layout.role}" {each.layout.shape}' for each in (a, b, self))
            raise TypeError(f'a product takes "a" (m, k), "b" (k, n) and "c" (m, n), not {described}')
        steps, across, sums = -(-k // a.layout.tile[1]), n // 8, []
        for position, fragment in enumerate(self.fragments):
            (row, column), total = divmod(position, across), (i32 if a.layout.type.is_integer else f32)(fragment)
            for step in range(steps):
                total = mma(a.fragments[row * steps + step], b.fragments[step * across + column], total)
            sums.append(layout.type(total))
        return self._replace(fragments=tuple(sums))


def matrix(role: str, type: Type, rows: int, columns: int) -> Matrix:
    """A matrix of zeros: "a" (m x k), "b" (k x n) or the accumulator "c" (m x n), in any type that `mma` takes.

    m and n are multiples of 8. k is a multiple of 16, or of 8 for tf32.
    """
    builder().target.require(_MATRIX)
    depth = 8 if type is f16 and builder().target.sm < 80 else 256 // type.bits
    tiles = {"a": (16, depth), "b": (depth, 8), "c": (16, 8)}
    if role not in tiles:
        raise ValueError(f'a matrix is "a", "b" or "c", not {role!r}')
    shape, step = (index(rows), index(columns)), min(256 // type.bits, 16)
    least = {"a": (8, step), "b": (step, 8), "c": (8, 8)}[role]
    if any(size < 1 or size % unit for size, unit in zip(shape, least, strict=True)):
        raise ValueError(f'the sides of "{role}" of {type} are multiples of {least}, not {shape}')
    layout = _layout(role, type, shape, tiles[role])
    return Matrix(layout, tuple(type.line(len(places))(0) for places in layout.places()))


def _offset(place: tuple[Any, Any], stride: Any, column_major: bool) -> Any:
    major, minor = place[::-1] if column_major else place
    return major * stride + minor
