"""A problem as the pipelined kernels take it, and the order in which they visit its tiles."""

import math
from typing import Any, NamedTuple, TypeVar

import cubejit as cj
from cubeops.matmuls.options import Scales, Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.operands import ceil_div

T = TypeVar("T")
CHUNK_BYTES = 16  # what a unit copies at once
BATCH_AXES = 3  # with a matrix's own two, all that a tensor map has
_LARGEST = 2**31 - 2**16  # indices are 32 bits, and a tile may reach past the edge
_BAND_ROWS = 2048
_CORE_TYPES = {"f16"}, {"bf16"}, {"tf32"}, {"e4m3", "e5m2"}, {"i8", "u8"}


class Divisor(NamedTuple):
    """Divides a u32 under 2^31 by a multiply and a shift."""

    size: cj.u32
    multiplier: cj.u32
    shift: cj.u32

    @classmethod
    def of(cls, size: int) -> "Divisor":
        shift = 31 + (size - 1).bit_length()
        return cls(size, ceil_div(1 << shift, size), shift)

    def split(self, index: Any) -> tuple[Any, Any]:
        quotient = cj.u32(cj.u64(index) * self.multiplier >> self.shift)
        return quotient, index - quotient * self.size


class Side(NamedTuple):
    """An operand as [outer, k]: the first as it is, and the second transposed."""

    size: cj.i32
    stride: int
    k_stride: int
    batch_strides: tuple[int, ...]
    dense: cj.comptime[str]  # the axis whose elements are neighbours: "k", "outer" or "neither"
    type: cj.comptime[cj.Type]  # as the inner product takes it

    @classmethod
    def of(cls, size: int, stride: int, k_stride: int, k: int, batch_strides: list[int], type: cj.Type) -> "Side":
        """An axis of one element gets no stride, so that the addresses past its edge are aligned too."""
        dense = "k" if k_stride == 1 else "outer" if stride == 1 else "neither"
        return cls(size, stride if size > 1 else 0, k_stride if k > 1 else 0, tuple(batch_strides), dense, type)

    @property
    def pitch(self) -> int:
        """Between its dense lines."""
        return self.stride if self.dense == "k" else self.k_stride

    def batch_shape(self, batches: tuple[Divisor, ...]) -> list[int]:
        """A broadcast axis has one index."""
        return [axis.size if stride else 1 for axis, stride in zip(batches, self.batch_strides, strict=True)]

    def offset(self, outer: Any, k: Any) -> Any:
        strides = 1 if self.dense == "outer" else self.stride, 1 if self.dense == "k" else self.k_stride
        return sum(cj.i64(at) * stride for at, stride in zip((outer, k), strides, strict=True))

    def start(self, batch: list[Any]) -> Any:
        return sum(cj.i64(at) * stride for at, stride in zip(batch, self.batch_strides, strict=True))


class Job(NamedTuple):
    sides: tuple[Side, ...]  # of the call's first and second operand
    k: cj.i32
    batches: tuple[Divisor, ...]  # none, or BATCH_AXES
    scales: Scales
    sums: cj.comptime[cj.Type]

    @classmethod
    def of(cls, problem: Problem, setting: Setting) -> "Job":
        m, n, k = problem.m, problem.n, problem.k
        batches = problem.batches[:BATCH_AXES] if setting.is_batched else ()
        sizes, strides = [axis.size for axis in batches], [axis.strides for axis in batches]
        if not all(0 < size < _LARGEST for size in (m, n, k, problem.result_size // max(m * n, 1))):
            raise cj.Unsupported("takes sizes from 1 to 2^31")
        if math.prod(sizes) * m * n != problem.result_size:
            raise cj.Unsupported(f"takes up to {BATCH_AXES} batch axes that do not merge")
        types = [cj.tf32 if type is cj.f32 and setting.tf32 else type for type in problem.types[:2]]
        if types[0].bytes != types[1].bytes or cj.bool_ in types or setting.sums.bits != 32:
            raise cj.Unsupported("takes numbers of one size, whose sums have 32 bits")
        layouts = (m, problem.a.row, problem.a.column), (n, problem.b.column, problem.b.row)
        sides = tuple(Side.of(*layouts[at], k, [each[at] for each in strides], types[at]) for at in range(2))
        return cls(sides, k, tuple(map(Divisor.of, sizes)), setting.scales, setting.sums)

    @property
    def batch_count(self) -> Any:
        return math.prod(axis.size for axis in self.batches)

    @property
    def element_bytes(self) -> int:
        return self.sides[0].type.bytes

    @property
    def is_fp8(self) -> bool:
        return self.element_bytes == 1 and self.sums.is_float

    @property
    def suits_tensor_cores(self) -> bool:
        return any({side.type.name for side in self.sides} <= names for names in _CORE_TYPES)

    def sides_of_tile(self, swap: bool) -> tuple[Side, Side]:
        """Those of its rows and of its columns."""
        return ordered(self.sides[0], self.sides[1], swap)

    def has_tensor_cores(self, gpu: cj.Gpu) -> bool:
        return self.suits_tensor_cores and gpu.target.sm >= (89 if self.is_fp8 else 80)

    def require_tensor_cores(self) -> None:
        if not self.suits_tensor_cores:
            raise cj.Unsupported("tensor cores take two f16, two bf16, fp8, 8-bit integers, or f32 with tf32=True")

    def split_batch(self, index: Any) -> list[Any]:
        """In a kernel: a batch's index on each axis."""
        found = []
        for axis in reversed(self.batches[1:]):
            index, at = axis.split(index)
            found.append(at)
        return [index, *reversed(found)] if self.batches else []


def ordered(first: T, second: T, swap: bool) -> tuple[T, T]:
    return (second, first) if swap else (first, second)


class Walk(NamedTuple):
    """Tiles in bands of rows, and in a band column by column: those that run together share their inputs in L2."""

    count: cj.u32
    in_batch: Divisor  # tiles
    in_band: Divisor
    height: Divisor
    last_height: Divisor
    last_band: cj.u32

    @classmethod
    def of(cls, job: Job, tile: tuple[int, int], swap: bool) -> "Walk":
        a, b = job.sides_of_tile(swap)
        down, across = ceil_div(a.size, tile[0]), ceil_div(b.size, tile[1])
        if (count := job.batch_count * down * across) > _LARGEST // 8:
            raise cj.Unsupported(f"{count} tiles are too many")
        height = ceil_div(down, ceil_div(down * tile[0], _BAND_ROWS))
        last_band, last_row = divmod(down - 1, height)
        in_batch, in_band, full, last = map(Divisor.of, (down * across, height * across, height, last_row + 1))
        return cls(count, in_batch, in_band, full, last, last_band)

    def tile(self, job: Job, index: Any) -> tuple[Any, Any, Any]:
        """In a kernel: its batch, and how many tiles are above it and to its left."""
        batch, index = self.in_batch.split(index) if job.batches else (0, index)
        band, index = self.in_band.split(index)
        pairs = zip(self.last_height, self.height, strict=True)
        across, down = Divisor(*(cj.select(band == self.last_band, *pair) for pair in pairs)).split(index)
        return batch, cj.i32(band * self.height.size + down), cj.i32(across)
