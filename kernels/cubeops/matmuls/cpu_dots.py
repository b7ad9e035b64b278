"""Matmul for a CPU as dot products of the rows of a and the columns of b, where both are dense. Nothing is copied."""

from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Grid, add_outer_product, zeros
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.lanes import fold_each
from cubeops.parts.matrix import Matrix

_A_BLOCK_BYTES = 256 << 10  # a block of a is read once for each tile of columns, so it should stay in the cache


def applies(problem: Problem) -> bool:
    return problem.a.column == 1 and problem.b.row == 1


def dots(problem: Problem, threads: int, *, rows: int, columns: int) -> cj.Launch:
    if not applies(problem):
        raise cf.Unsupported("dot products need dense rows of a and dense columns of b")
    width = host.line_width(problem.accumulator)
    rows = max(1, min(rows, cf.anchor(problem.m)))
    columns = max(1, min(columns, cf.anchor(problem.n), host.accumulator_registers() // rows, width))
    most_rows = _A_BLOCK_BYTES // max(problem.k * problem.types[0].bytes, 1)
    grid = Grid.for_threads(problem, threads, (rows, columns), (most_rows, problem.n))
    return dots_matmul.bind(cubes=grid.cubes(problem), problem=problem, grid=grid, tile=(rows, columns), width=width)


@cj.kernel
def dots_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    problem: Problem,
    grid: Grid,
    tile: cj.comptime[tuple[int, int]],
    width: cj.comptime[int],
) -> None:
    a, b, out, rows, columns = grid.block(problem, first, second, result)
    a, b = a._replace(column_stride=1), b.transposed._replace(column_stride=1)
    line = problem.accumulator.line(width)
    for column in range(0, columns, tile[1]):
        b_columns = [b.at(min(column + at, columns - 1), 0) for at in range(tile[1])]
        for row in range(0, rows, tile[0]):
            a_rows = [a.at(min(row + at, rows - 1), 0) for at in range(tile[0])]
            for at, lines in enumerate(_multiply(a_rows, b_columns, problem.k, line)):
                if at and row + at >= rows:
                    break
                out.store(row + at, column, fold_each(lambda x, y: x + y, lines), min(columns - column, tile[1]))


@cj.function
def _multiply(a_rows: list[Matrix], b_columns: list[Matrix], depth: Any, line: cj.Type) -> list:
    totals = zeros(line, len(a_rows), len(b_columns))
    head = cj.select(depth < 8 * line.width, 0, b_columns[0].to_alignment(line.width))
    tail = depth - (depth - head) % line.width
    for step in range(head, tail, line.width):
        totals = _add_step(totals, a_rows, b_columns, step, None, line)
    for end in range(2):
        count = cj.select(end, depth - tail, head)
        if count > 0:
            totals = _add_step(totals, a_rows, b_columns, end * tail, count, line)
    return totals


def _add_step(
    totals: list, a_rows: list[Matrix], b_columns: list[Matrix], step: Any, count: Any, line: cj.Type
) -> list:
    lines = [line(column.load(0, step, line.width, count)) for column in b_columns]
    return add_outer_product(totals, (row.load(0, step, line.width, count) for row in a_rows), lines)
