"""Matmul for a CPU as dot products of the rows of a and the columns of b."""

import sys
from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Block, Grid, add_outer_product, transposed, zeros
from cubeops.matmuls.cpu import sizes, split
from cubeops.matmuls.cpu.copies import write
from cubeops.matmuls.cpu.registers import add_in_turns
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.lanes import fold_each
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block, round_up
from cubeops.parts.plans import Plan

_A_BLOCK_BYTES = 256 << 10  # a block of a is read once for each tile of columns, so it should stay in the cache
_MOST_COPIED_ROWS, _MOST_COPIED_STEPS = 32, 2048
_SHORT_BYTES, _BYTES_AHEAD = 2048, 4096


def oriented(problem: Problem) -> Problem | None:
    """It or its transpose, such that b is read along its columns, and a is the smaller and can be copied if need be."""
    ways = [way for way in (problem, problem.transposed) if _applies(way)]
    return min(ways, key=lambda way: way.rough.m, default=None)


def _applies(problem: Problem) -> bool:
    _, m, n, _ = problem.rough
    if problem.b.order == "neither":
        return m <= 2
    return problem.b.row == 1 and (problem.a.order == "rows" or m <= min(n, _MOST_COPIED_ROWS))


def dots(problem: Problem, threads: int, *, rows: int, columns: int) -> Plan:
    if not (way := oriented(problem)):
        raise cf.Unsupported("dot products need the larger operand to be dense along k")
    _, m, n, k = way.rough
    width = host.line_width(way.accumulator, at_most=k)
    rows = max(1, min(rows, m, width))
    columns = max(1, min(columns, n, host.accumulator_registers() // rows, width))
    if sizes.is_exact(way):
        rows, columns = even_block(m, rows, 1), even_block(n, columns, 1)
    copies = way.a.order != "rows" and n > 1
    most_steps = _MOST_COPIED_STEPS if copies else sys.maxsize
    return split.where_it_pays(_launch, way, threads, most_steps, tile=(rows, columns), width=width, copies=copies)


def _launch(problem: Problem, threads: int, tile: tuple[int, int], width: int, copies: bool) -> cj.Launch:
    most_rows = _A_BLOCK_BYTES * problem.parts // max(problem.k * problem.types[0].bytes, 1)
    most = _MOST_COPIED_ROWS if copies else most_rows, round_up(problem.n, tile[1])
    grid = Grid.for_threads(problem, threads, tile, most)
    batches, m, n, k = problem.rough
    column_bytes = k * problem.types[1].bytes
    if m > tile[0]:  # the hardware's prefetching would rest during all passes over b but the first
        fetch = n * column_bytes > host.CACHED_BYTES or batches * (m + n) * column_bytes > host.UNCACHED_BYTES
    else:  # it keeps up with one pass, unless the columns are too short for it to get going
        fetch = column_bytes <= _SHORT_BYTES * min(m, 2) and batches * n * column_bytes > host.UNCACHED_BYTES
    spreads = m <= 2 and n * column_bytes > 2 * host.UNCACHED_BYTES  # from a cache, it is slower
    comptime = {"tile": tile, "width": width, "fetch": fetch, "spreads": spreads, "copies": copies}
    return sizes.bind(dots_matmul, grid.cubes(problem), problem, grid=grid, **comptime)


@cj.cpu_kernel
def dots_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    problem: Problem,
    grid: Grid,
    tile: cj.comptime[tuple[int, int]],
    width: cj.comptime[int],
    fetch: cj.comptime[bool],
    spreads: cj.comptime[bool],
    copies: cj.comptime[bool],
) -> None:
    work = partial(_multiply_block, problem, tile, width, fetch, spreads, copies)
    grid.for_each_block(problem, first, second, result, work)


@cj.function
def _multiply_block(
    problem: Problem, tile: tuple[int, int], width: int, fetch: bool, spreads: bool, copies: bool, block: Block
) -> None:
    a, b, out, rows, columns, steps = block
    b = b.transposed if problem.b.order == "neither" else b.transposed._replace(column_stride=1)
    line = problem.accumulator.line(width)
    head = cj.select(steps < 8 * width, 0, b.to_alignment(width)) if b.has_dense_rows else 0
    if copies:
        pitch = _MOST_COPIED_STEPS + width
        copy = Matrix(cj.shared(line.scalar, _MOST_COPIED_ROWS, pitch), -head % width, pitch, 1)
        write(a, copy, rows, steps, line, is_thin=tile[0] <= 2)
        a = copy
    passes = ceil_div(rows, tile[0])
    share, pace = ceil_div(steps, passes), ceil_div(width, passes)
    # Spread out, a tile's columns lie far apart and the next tile continues each, so the hardware sees long streams.
    tiles = ceil_div(columns, tile[1])
    apart, onward = (tiles, 1) if spreads else (1, tile[1])
    lead = onward * (1 + _BYTES_AHEAD // (onward * steps * problem.types[1].bytes + 1))  # columns, for prefetches
    for column in range(0, tiles * onward, onward):
        b_tile, count = b.at(column, 0)._replace(row_stride=b.row_stride * apart), ceil_div(columns - column, apart)
        b_columns = [b_tile.at(min(at, count - 1), 0) for at in range(tile[1])]
        for row in range(0, rows, tile[0]):
            a_rows = [a.at(min(row + at, rows - 1), 0) for at in range(tile[0])]
            later = b_tile._replace(start=b.offset(column + lead, row // tile[0] * share))
            totals = _multiply(a_rows, b_columns, head, steps, line, (later, pace) if fetch else None)
            _store(totals, out.at(row, column)._replace(column_stride=out.column_stride * apart), rows - row, count)


@cj.function
def _store(totals: list, out: Matrix, rows: Any, columns: Any) -> None:
    if not out.has_dense_rows:
        totals, out, rows, columns = transposed(totals), out.transposed, columns, rows
    for row, lines in enumerate(totals):
        if row and row >= rows:
            break
        out.store(row, 0, fold_each(lambda x, y: x + y, lines), min(columns, len(lines)))


@cj.function
def _multiply(
    a_rows: list[Matrix], b_columns: list[Matrix], head: Any, depth: Any, line: cj.Type, ahead: tuple | None
) -> list:
    """`ahead` is where this pass starts to fetch the next columns, and how far it goes in each step."""
    totals = zeros(line, len(a_rows), len(b_columns))
    first, tail = head, depth - (depth - head) % line.width
    if len(a_rows) * len(b_columns) < 4:
        totals, done = add_in_turns(
            lambda sums, at: _add_step(sums, a_rows, b_columns, head + at * line.width, None, line),
            totals,
            (tail - head) // line.width,
        )
        first = head + done * line.width
    fetched = cj.i64(0)
    for step in range(first, tail, line.width):
        fetched = _fetch(ahead, len(b_columns), fetched)
        totals = _add_step(totals, a_rows, b_columns, step, None, line)
    for end in range(2):
        count = cj.select(end, depth - tail, head)
        if count > 0:
            fetched = _fetch(ahead, len(b_columns), fetched)
            totals = _add_step(totals, a_rows, b_columns, end * tail, count, line)
    return totals


def _fetch(ahead: tuple | None, columns: int, at: Any) -> Any:
    """Returns where the next step fetches."""
    if not ahead:
        return at
    for column in range(columns):
        ahead[0].prefetch(column, at)
    return at + ahead[1]


def _add_step(
    totals: list, a_rows: list[Matrix], b_columns: list[Matrix], step: Any, count: Any, line: cj.Type
) -> list:
    left, right = ((row.load(0, step, line.width, count) for row in rows) for rows in (a_rows, b_columns))
    return add_outer_product(totals, left, right)
