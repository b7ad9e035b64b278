"""What a cube does with a pair of stages: tensor cores for each plane, or plain multiplies for each unit."""

import math
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.cuda.cp_async import Stages
from cubeops.matmuls.cuda.epilogue import Sums
from cubeops.matmuls.cuda.job import CHUNK_BYTES


def matrix_row(is_transposed: bool, chunk: int, down_first: bool = True) -> tuple[Any, Any]:
    """Where this unit points `ldmatrix` or `stmatrix` at a tile of 16 rows by two chunks."""
    matrix, line = divmod(cj.i32(cj.UNIT_POS_PLANE), 8)
    down, across = (matrix % 2, matrix // 2) if down_first else (matrix // 2, matrix % 2)
    return (8 * down, 8 * across + line) if is_transposed else (8 * down + line, chunk * across)


class Reader(NamedTuple):
    """A unit's view of an operand's stages."""

    stages: Stages
    anchor: Any
    type: cj.Type


class OnTensorCores(NamedTuple):
    tile: tuple[int, int]
    planes: tuple[int, int, int]  # down the tile, across it, and along k

    @property
    def units(self) -> int:
        return 32 * math.prod(self.planes)

    @property
    def layers(self) -> int:
        return self.planes[2]

    @property
    def least_depth_bytes(self) -> int:
        return 2 * CHUNK_BYTES * self.layers

    def zeros(self, type: cj.Type) -> list[Any]:
        return [[type.line(4)(0)] * (self._share(1) // 8)] * (self._share(0) // 16)

    def reader(self, axis: int, stages: Stages, type: cj.Type) -> Reader:
        share, (outer, k) = self._share(axis), matrix_row(stages.dense != "k", stages.chunk, down_first=axis == 0)
        first_k = self._place(2) * (stages.depth // self.layers)
        return Reader(stages, stages.anchor(self._place(axis) * share + outer % share, first_k + k), type)

    def add(self, totals: list[Any], readers: list[Reader], stage: Any) -> list[Any]:
        """Each step's fragments are loaded before the step before it multiplies."""

        def fragments(k: int) -> list[list[Any]]:
            return [self._fragments(axis, reader, stage, k) for axis, reader in enumerate(readers)]

        depth, step, ahead = readers[0].stages.depth // self.layers, 2 * readers[0].stages.chunk, fragments(0)
        for k in range(step, depth + step, step):
            (lefts, rights), ahead = ahead, fragments(k) if k < depth else []
            totals = [
                [cj.mma(left, right, total) for right, total in zip(rights, row, strict=True)]
                for left, row in zip(lefts, totals, strict=True)
            ]
        return totals

    def put(self, totals: list[Any], sums: Sums, memory: cj.Array) -> None:
        corner = sums.offset(self._place(2), *(self._place(axis) * self._share(axis) for axis in range(2)))
        for index, fragments in enumerate(totals):
            sums.put(memory, corner + sums.offset(0, 16 * index, 0), fragments)

    def _share(self, axis: int) -> int:
        return self.tile[axis] // self.planes[axis]

    def _place(self, axis: int) -> Any:
        before, count = math.prod(self.planes[:axis]), self.planes[axis]
        return cj.i32(cj.PLANE_POS) // before % count if count > 1 else 0

    def _fragments(self, axis: int, reader: Reader, stage: Any, k: int) -> list[Any]:
        """Of 16 rows each, or of 8 columns."""
        (stages, anchor, type), share, found = reader, self._share(axis), []
        for at in range(0, share, 16):
            loaded = cj.ldmatrix(stages.at(stage, anchor, at, k), min(share // 4, 4), transpose=stages.dense != "k")
            words, count = list(cj.reinterpret(loaded, cj.u32)), 2 if axis else 4
            found += [cj.line(words[first : first + count]) for first in range(0, len(words), count)]
        return [type(cj.reinterpret(each, cj.f32 if type is cj.tf32 else type)) for each in found]


class ByUnits(NamedTuple):
    """For few columns. A unit has one row of the tile and a share of k."""

    tile: tuple[int, int]
    units: int

    @property
    def layers(self) -> int:
        return self.units // self.tile[0]

    @property
    def least_depth_bytes(self) -> int:
        return CHUNK_BYTES * self.layers

    def zeros(self, type: cj.Type) -> list[Any]:
        return [type(0)] * self.tile[1]

    def reader(self, axis: int, stages: Stages, type: cj.Type) -> Reader:
        layer, row = divmod(cj.i32(cj.UNIT_POS), self.tile[0])
        return Reader(stages, stages.anchor(0 if axis else row, layer * (stages.depth // self.layers)), type)

    def add(self, totals: list[Any], readers: list[Reader], stage: Any) -> list[Any]:
        def chunk(reader: Reader, outer: int, k: int) -> Any:
            bits = reader.stages.chunk_along_k(stage, reader.anchor, outer, k)
            return totals[0].type(cj.bitcast(bits, reader.type))

        for k in range(0, readers[0].stages.depth // self.layers, readers[0].stages.chunk):
            left = chunk(readers[0], 0, k)
            totals = [sum(left * chunk(readers[1], column, k), total) for column, total in enumerate(totals)]
        return totals

    def put(self, totals: list[Any], sums: Sums, memory: cj.Array) -> None:
        layer, row = divmod(cj.i32(cj.UNIT_POS), self.tile[0])
        for column, total in enumerate(totals):
            (memory.pointer(sums.offset(layer, row, 0)) + sums.offset(0, 0, column)).store(total)
