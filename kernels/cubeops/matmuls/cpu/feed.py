"""How the operands reach a CPU's register tiles: what is copied, in which order tiles run, and what they prefetch."""

from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.cpu import copies, sizes
from cubeops.matmuls.cpu.registers import Tile
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.matrix import CACHE_LINE_BYTES, Matrix
from cubeops.parts.operands import ceil_div, round_up

_FEW_ROWS, _SMALL_ELEMENTS, _LONG_ROW = 4, 4096, 256
_BYTES_AHEAD = 4096
_PRIVATE_BYTES = 512 << 10  # fit in any core's own cache


class Feed(NamedTuple):
    is_shallow: bool  # b has too few rows to be packed in squares
    copies_a: bool
    aligns_b: bool  # by a short first tile: a few rows do little work for each load of b
    goes_down: bool  # a column of tiles at a time, rather than a row
    fetches_a: bool
    fetched_b: int  # elements that each step asks for ahead of their use
    rows_ahead: int  # where those are, if b has no later columns

    @classmethod
    def of(cls, problem: Problem, tile: Tile) -> "Feed":
        (batches, m, n, k), (a_type, b_type, _), streams = problem.rough, problem.types, not tile.is_padded
        is_wide, has_rows, b_bytes = n > 2 * tile.columns, problem.a.order == "rows", n * k * b_type.bytes
        packing = tile.packing
        if is_wide:  # a few rows have no time to spare for prefetches
            fetches_b = streams and tile.rows >= _FEW_ROWS and b_bytes > host.CACHED_BYTES
        else:
            fetches_b = streams and batches * b_bytes > host.UNCACHED_BYTES
        is_scattered = not has_rows and is_wide and m > 2 * tile.rows and m * k > _SMALL_ELEMENTS
        a_is_ready = a_type is packing.left and (has_rows or packing.steps == 1)
        copies_a = not a_is_ready or (is_scattered and not fetches_b)
        # The pass for the biases reads a first, and has no multiplies to do while it waits.
        near_bytes = _PRIVATE_BYTES if packing.flips_b else host.UNCACHED_BYTES
        a_is_far = k >= _LONG_ROW and batches * m * k * a_type.bytes > near_bytes
        # Each tile of a column fetches its share of a later column. Row by row, memory would rest after the first.
        goes_down = fetches_b and is_wide and not copies_a and m > tile.rows
        share = ceil_div(tile.columns, ceil_div(m // 2 + 1, tile.rows) if goes_down else 1)
        step_bytes = tile.columns * b_type.bytes * packing.steps
        return cls(
            is_shallow=not streams and k // packing.steps <= copies.FEW_ROWS,
            copies_a=copies_a,
            aligns_b=streams and tile.rows <= _FEW_ROWS and n > 8 * tile.columns and not sizes.is_exact(problem),
            goes_down=goes_down,
            fetches_a=a_is_far and has_rows and not is_wide and not copies_a,
            fetched_b=fetches_b * round_up(share, CACHE_LINE_BYTES // b_type.bytes),
            rows_ahead=ceil_div(_BYTES_AHEAD, step_bytes) if fetches_b and not is_wide else 0,
        )

    def ahead_in_b(self, b: Matrix, row: Any, tile: Tile) -> Any:
        """In a kernel: how far past its own columns the tile at that row fetches."""
        if self.rows_ahead:
            return self.rows_ahead * b.row_stride
        return 2 * tile.columns + cj.minimum(row // tile.rows * self.fetched_b, max(tile.columns - self.fetched_b, 0))
