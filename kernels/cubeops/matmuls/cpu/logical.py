"""Matmul of bools for a CPU: a lane is a byte, and a search ends as soon as its results are true."""

from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Block, Grid
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import round_up

_STEPS_BETWEEN_CHECKS = 8
_MOST_ROWS = 1024


def logical(problem: Problem, threads: int) -> cj.Launch:
    if problem.types != (cj.bool_,) * 3:
        raise cf.Unsupported("it takes two arrays of bools")
    ways = [way for way in (problem, problem.transposed) if way.b.order == "rows" and way.rough.n > 2]
    way = max(ways, key=lambda way: way.rough.n, default=problem)
    if not ways and way.rough.n < _STEPS_BETWEEN_CHECKS <= way.rough.m:
        way = way.transposed  # the inner loop is over columns
    _, m, n, k = way.rough
    is_dense = way.a.column == 1 and way.b.row == 1
    across = host.line_width(cj.u8, at_most=n if ways else 32)
    along = host.line_width(cj.u8, at_most=k) if is_dense else 1
    grid = Grid.for_threads(way, threads, (1, across), (_MOST_ROWS, round_up(way.n, across)))
    screens = min(m, n) >= _STEPS_BETWEEN_CHECKS
    search = (_search_across, across) if ways else (_search_along, across, along, screens)
    return logical_matmul.bind(cubes=grid.cubes(way), problem=way, grid=grid, search=search)


@cj.cpu_kernel
def logical_matmul(
    first: cj.Tensor, second: cj.Tensor, result: cj.Tensor, problem: Problem, grid: Grid, search: cj.comptime[tuple]
) -> None:
    """`search` is a function of a block, and its first arguments."""
    grid.for_each_block(problem, first, second, result, partial(search[0], *search[1:]))


@cj.function
def _search_across(width: int, block: Block) -> None:
    a, b, out, rows, columns, steps = block
    for column in range(0, columns, width):
        for row in range(rows):
            found = _across(a.at(row, 0), b.at(0, column), steps, columns - column, width)
            out.store(row, column, found, columns - column)


@cj.function
def _search_along(across: int, along: int, screens: bool, block: Block) -> None:
    """Lines run along k. With `screens`, a copy of the first rows of b settles most results of a dense product."""
    a, b, out, rows, columns, steps = block
    screen = Matrix(cj.local(cj.bool_, _STEPS_BETWEEN_CHECKS * across), 0, across, 1)
    screened = min(steps, _STEPS_BETWEEN_CHECKS)
    for column in range(0, columns, across):
        count = min(columns - column, across)
        for step in range(screened if screens else 0):
            screen.store(step, 0, b.load(step, column, across, count))
        for row in range(rows):
            if screens:
                found = _across(a.at(row, 0), screen, screened, count, across)
                if cj.first_lane(~found) >= count:
                    out.store(row, column, found, count)
                    continue
            for at in range(column, column + count):
                is_first = not screens and steps > 0 and a.load(row, 0) & b.load(0, at)
                out.store(row, at, is_first or _along(a.at(row, 0), b.transposed.at(at, 0), steps, along))


@cj.function
def _across(a: Matrix, b: Matrix, steps: Any, columns: Any, width: int) -> Any:
    found = cj.u8.line(width)(0) != 0
    for start in range(0, steps, _STEPS_BETWEEN_CHECKS):
        for step in range(start, min(start + _STEPS_BETWEEN_CHECKS, steps)):
            found |= a.load(0, step) & b.load(step, 0, width, columns)
        if cj.first_lane(~found) >= min(columns, width):
            break
    return found


@cj.function
def _along(a: Matrix, b: Matrix, steps: Any, width: int) -> Any:
    if width > 1:
        a, b = a._replace(column_stride=1), b._replace(column_stride=1)
    found = cj.bool_(False)
    for step in range(0, steps, width):
        found = cj.first_lane(a.load(0, step, width, steps - step) & b.load(0, step, width, steps - step)) < width
        if found:
            break
    return found
