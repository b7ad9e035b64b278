"""The epilogue of any alignment: sums meet in shared memory, where the parts of k are added in a fixed order."""

import operator
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.cuda.job import Job, ordered
from cubeops.matmuls.options import Scales
from cubeops.parts.lanes import fold_pairwise
from cubeops.parts.operands import ceil_div

_WIDTH, _LOADS_AT_ONCE = 4, 16


def scaled(value: Any, scales: Scales, row_scales: Any, column_scales: Any, row: Any, column: Any) -> Any:
    """In a kernel: a sum, times the scales of its place in the result."""
    if "number" in scales.kinds:
        value *= scales.factor
    for array, at, step in (row_scales, row, scales.row_step), (column_scales, column, scales.column_step):
        if array is not None:
            value *= array.load(at * step)
    return value


class Result(NamedTuple):
    """In a kernel: one batch of the call's dense result."""

    data: Any  # a tensor, or a tensor map
    job: Job
    batch: Any
    row_scales: Any
    column_scales: Any

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.job.sides[0].size, self.job.sides[1].size

    def offset(self, row: Any, column: Any) -> Any:
        rows, columns = self.shape
        return (cj.i64(self.batch) * rows + row) * columns + column

    def scaled(self, value: Any, row: Any, column: Any) -> Any:
        """The place may be past the edges."""
        rows, columns = self.shape
        row, column = cj.i64(self.batch) * rows + cj.minimum(row, rows - 1), cj.minimum(column, columns - 1)
        return scaled(value, self.job.scales, self.row_scales, self.column_scales, row, column)

    @cj.function
    def store(self, row: Any, column: Any, sums: Any) -> None:
        """A line that starts inside, at a multiple of its width."""
        line = self.data.type(cj.line(self.scaled(value, row, column + at) for at, value in enumerate(sums)))
        if self.shape[1] % line.type.width == 0:
            self.data.store(self.offset(row, column), line)
        else:
            self.data.store(self.offset(row, column), line, self.shape[1] - column)


class Sums(NamedTuple):
    """A cube's tile, laid out like the result. Planes that share k fill a layer each."""

    tile: tuple[int, int]
    swap: bool
    layers: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        """The padding spreads a plane's fragment over all banks."""
        rows, columns = ordered(*self.tile, self.swap)
        return self.layers, rows, columns + (4 if self.swap else 8)

    def offset(self, layer: Any, row: Any, column: Any) -> Any:
        """Of a place in the tile, which with `swap` is the transpose of the result's."""
        (_, rows, pitch), (row, column) = self.shape, ordered(row, column, self.swap)
        return (layer * rows + row) * pitch + column

    def put(self, memory: cj.Array, corner: Any, fragments: list[Any]) -> None:
        """The accumulators of tensor cores for 16 rows, from left to right. `corner` is an offset."""
        mine = memory.pointer(corner + self.offset(0, *cj.mma_position("c", cj.f32, 0, cj.i32(cj.UNIT_POS_PLANE))))
        for index, values in enumerate(map(list, fragments)):
            for half in range(2):
                pair, first = values[2 * half : 2 * half + 2], mine + self.offset(0, 8 * half, 8 * index)
                for at, value in enumerate(pair if self.swap else [cj.line(pair)]):
                    (first + self.offset(0, 0, at)).store(value)

    @cj.function
    def write(self, memory: cj.Array, result: Result, top: Any, left: Any, parts: int, units: int) -> None:
        """All units of the cluster call it, after their `put`. Each of its `parts` cubes writes a share of the tile."""
        (cj.meet_cluster if parts > 1 else cj.sync_cube)()
        (rows, columns), (top, left) = ordered(*self.tile, self.swap), ordered(top, left, self.swap)
        plane = cj.PLANE_POS * parts + (cj.CUBE_POS_CLUSTER if parts > 1 else 0)
        across, stride = columns // _WIDTH, units * parts
        count = cj.u32(min(result.shape[0] - top, rows)) * across
        # Another cube's memory is slow to answer, so several lines are asked for before the first is added.
        together = max(min(_LOADS_AT_ONCE // (parts * self.layers), ceil_div(rows * across, stride), 4), 1)
        for first in range(cj.u32(plane * 32 + cj.UNIT_POS_PLANE), count, together * stride):
            indices = [first + turn * stride for turn in range(together)]
            places = [(cj.i32(index // across), cj.i32(index % across) * _WIDTH) for index in indices]
            wanted = [
                (at < count) & (left + place[1] < result.shape[1]) for at, place in zip(indices, places, strict=True)
            ]
            terms = [self._terms(memory, *each, parts) for each in zip(places, wanted, strict=True)]
            for (row, column), is_wanted, lines in zip(places, wanted, terms, strict=True):
                if is_wanted:
                    result.store(top + row, left + column, fold_pairwise(operator.add, lines))
        if parts > 1:
            # The others may still read this cube's sums. The meeting's fence does not cover their reads, which are
            # safe because each unit has stored what it read before it comes here.
            cj.meet_cluster()

    @cj.function
    def _terms(self, memory: cj.Array, place: tuple[Any, Any], is_wanted: Any, parts: int) -> list[Any]:
        if not is_wanted:
            return [memory.type.line(_WIDTH)(0)] * (parts * self.layers)
        first = memory.pointer(self.offset(0, *ordered(*place, self.swap)))
        layers = [first + self.offset(layer, 0, 0) for layer in range(self.layers)]
        if parts == 1:
            return [layer.load(_WIDTH) for layer in layers]
        return [cj.load_from_cube(layer, cube, _WIDTH) for cube in range(parts) for layer in layers]
