"""The epilogue of the persistent kernel: TMA writes a warpgroup's sums from shared memory while it goes on."""

from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.cuda.epilogue import Result
from cubeops.matmuls.cuda.job import CHUNK_BYTES, Job, ordered
from cubeops.matmuls.cuda.products import matrix_row
from cubeops.matmuls.cuda.tiling import WGMMA_ROWS, Panels


def result_tiles(job: Job, panels: Panels) -> cj.Tiles:
    """If TMA cannot write the result's rows, the kernel never uses the map, and it covers one element."""
    m, n = (side.size for side in job.sides)
    shape = (job.batch_count, m, n) if _suits_tma(n, panels) else (1, 1, 1)
    return cj.Tiles((1, panels.lines, panels.width), panels.swizzle, shape, (m * n, n, 1))


def _suits_tma(columns: Any, panels: Panels) -> Any:
    return columns % (CHUNK_BYTES // panels.element_bytes) == 0


class Outlet(NamedTuple):
    """In a kernel: a warpgroup's way out."""

    map: Any
    panels: Panels
    memory: cj.Array
    group: Any
    swap: bool

    @cj.function
    def store(self, blocks: list[cj.Array], result: Result, top: Any, left: Any) -> None:
        """The accumulators of 64 rows each."""
        (lines, run, _), is_leader = self.panels, cj.i32(cj.UNIT_POS) % cj.WARPGROUP_DIM == 0
        columns = lines if self.swap else run
        for first in cj.unroll(0, 2 * blocks[0].size, columns):
            if is_leader:
                cj.wait_stores(only_reads=True)
            cj.sync_units(1 + self.group, cj.WARPGROUP_DIM)
            for index, sums in enumerate(blocks):
                for at in cj.unroll(0, columns, 16):
                    self._put(sums.load((first + at) // 2, 8), result, (top, left + first), (index * WGMMA_ROWS, at))
            cj.fence_async_proxy()
            cj.sync_units(1 + self.group, cj.WARPGROUP_DIM)
            row, column = ordered(top, left + first, self.swap)
            if not _suits_tma(result.shape[1], self.panels):
                self._write_by_units(result, row, column)
            elif is_leader:
                for at in cj.unroll(0, run, self.panels.width):
                    cj.tma_store(self.map, (result.batch, row, column + at), self._at(0, 0, (0, at)))
                cj.commit_stores()

    def _put(self, sums: Any, result: Result, corner: tuple[Any, Any], past: tuple[int, int]) -> None:
        """A plane's 16 rows of the 64 that start `past` the corner, and 16 columns."""
        plane_row, lane = cj.i32(cj.PLANE_POS) % 4 * 16, cj.i32(cj.UNIT_POS_PLANE)
        places = [cj.mma_position("c", cj.f32, index, lane) for index in range(8)]
        top, left = corner[0] + past[0] + plane_row, corner[1] + past[1]
        values = [
            result.scaled(value, *ordered(top + row, left + column, self.swap))
            for value, (row, column) in zip(sums, places, strict=True)
        ]
        if self.panels.element_bytes == 2:
            row, column = matrix_row(self.swap, 8)
            target = self._at(*ordered(plane_row + row, column, self.swap), ordered(*past, self.swap))
            cj.stmatrix(target, cj.line(values), transpose=self.swap)
        else:
            for value, (row, column) in zip(values, places, strict=True):
                self._at(*ordered(plane_row + row, column, self.swap), ordered(*past, self.swap)).store(value)

    @cj.function
    def _write_by_units(self, result: Result, top: Any, left: Any) -> None:
        (lines, run, _), (rows, columns), lane = self.panels, result.shape, cj.i32(cj.UNIT_POS_PLANE)
        first, available = cj.i32(cj.PLANE_POS) % 4, min(columns - left, run) - lane
        target = result.data.pointer(result.offset(top + first, left + lane))
        for line in range(first, min(rows - top, lines), 4):
            elements = [self._at(line, lane, (0, at)).load(1, run - at - lane) for at in range(0, run, 32)]
            for at, element in zip(range(0, run, 32), elements, strict=True):
                (target + at).store(element, available - at)
            target += 4 * cj.i64(columns)

    def _at(self, line: Any, place: Any, past: tuple[int, int]) -> cj.Pointer:
        """`past` is a further comptime distance. It is whole swizzle patterns down, and shares no bits with `place`."""
        (lines, run, _), width = self.panels, self.panels.width
        within = cj.i32(self.memory.offset(0, place // width, line, place % width)) ^ past[1] % width
        first = self.memory.pointer(self.group * (lines * run) + within)
        return first + (past[1] // width * lines + past[0]) * width
