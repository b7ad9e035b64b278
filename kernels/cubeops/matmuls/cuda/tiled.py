"""Shared-memory tiled matmul for a GPU: a cube stages slices of a and b, and each unit keeps a small tile of sums."""

from functools import partial
from typing import Any

import cubejit as cj
from cubeops.matmuls.blocks import Grid, add_outer_product, zeros
from cubeops.matmuls.cuda.job import CHUNK_BYTES
from cubeops.matmuls.cuda.second_pass import in_two_passes
from cubeops.matmuls.options import Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

_TILINGS = [
    ((4, 32), (1, 1)),
    ((16, 32), (2, 2)),
    ((32, 32), (2, 2)),
    ((32, 64), (4, 4)),
    ((64, 64), (4, 4)),
    ((128, 64), (8, 4)),
    ((128, 128), (8, 8)),
]
CONFIGS = [{"block": block, "tile": tile, "depth": depth, "parts": 1} for block, tile in _TILINGS for depth in (16, 32)]
CONFIGS += [{"block": (64, 64), "tile": (4, 4), "depth": 16, "parts": parts} for parts in (4, 16)]


def tiled(
    problem: Problem, setting: Setting, *, block: tuple[int, int], tile: tuple[int, int], depth: int, parts: int = 1
) -> Plan:
    """`block` is a cube's rows and columns, and `tile` a unit's. Takes any problem."""
    if parts > 1 or any(setting.scales.kinds) or problem.accumulator is not setting.sums:
        return in_two_passes(partial(tiled, block=block, tile=tile, depth=depth), problem, setting, parts)
    grid = Grid.of(problem, *block)
    units = block[1] // tile[1], block[0] // tile[0]
    return shared_matmul.bind(
        cubes=grid.cubes(problem), units=units, problem=problem, grid=grid, block=block, tile=tile, depth=depth
    )


@cj.kernel
def shared_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    problem: Problem,
    grid: Grid,
    block: cj.comptime[tuple[int, int]],
    tile: cj.comptime[tuple[int, int]],
    depth: cj.comptime[int],
) -> None:
    a, b, out, rows, columns, steps = grid.block(problem, first, second, result)
    type, units = problem.accumulator, block[0] * block[1] // (tile[0] * tile[1])
    # Both stages have k as their rows. The padding spreads a column over the banks, and keeps lines aligned.
    pitches = [size + CHUNK_BYTES // type.bytes for size in block]
    a_stage, b_stage = [Matrix(cj.shared(type, depth, pitch), 0, pitch, 1) for pitch in pitches]
    a_width, my_rows = _lines_of_unit(cj.UNIT_POS_Y, block[0], tile[0], type)
    b_width, my_columns = _lines_of_unit(cj.UNIT_POS_X, block[1], tile[1], type)

    totals = zeros(type.line(b_width), tile[0], len(my_columns))
    for start in range(0, steps, depth):
        _stage(a.at(0, start).transposed, steps - start, rows, a_stage, (depth, block[0]), units)
        _stage(b.at(start, 0), steps - start, columns, b_stage, (depth, block[1]), units)
        cj.sync_cube()
        for step in range(depth):
            factors = [factor for row in my_rows for factor in a_stage.load(step, row, a_width)]
            totals = add_outer_product(totals, factors, [b_stage.load(step, at, b_width) for at in my_columns])
        cj.sync_cube()

    for row, lines in zip([first_row + at for first_row in my_rows for at in range(a_width)], totals, strict=True):
        if row < rows:
            for column, line in zip(my_columns, lines, strict=True):
                out.store(row, column, line, columns - column)


def _lines_of_unit(unit: Any, block: int, tile: int, type: cj.Type) -> tuple[int, list[Any]]:
    """Their width and starts. Neighbouring units take neighbouring lines, which avoids bank conflicts."""
    width = min(tile, CHUNK_BYTES // type.bytes)
    return width, [(unit + index * (block // tile)) * width for index in range(tile // width)]


@cj.function
def _stage(source: Matrix, rows: Any, columns: Any, stage: Matrix, shape: tuple[int, int], units: int) -> None:
    """Copies, with zeros past the edges. Neighbouring units read neighbouring elements."""
    if source.transposed.has_dense_rows:
        source, rows, columns, stage, shape = source.transposed, columns, rows, stage.transposed, shape[::-1]
    size = shape[0] * shape[1]
    for turn in cj.unroll(ceil_div(size, units)):
        index = cj.UNIT_POS + turn * units
        row, column = divmod(index, shape[1])
        if size % units == 0 or index < size:
            stage.store(row, column, source.load(row, column, 1, cj.select(row < rows, columns - column, 0)))
