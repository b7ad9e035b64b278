"""Matmul for a CPU as dot products of the rows of a and the columns of b."""

import sys
from functools import partial
from typing import Any, NamedTuple

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Block, Grid, transposed, zeros
from cubeops.matmuls.cpu import corrections, sizes, split
from cubeops.matmuls.cpu.copies import write
from cubeops.matmuls.cpu.packing import Packing
from cubeops.matmuls.cpu.registers import add_in_turns
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.lanes import fold_each
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block, round_up
from cubeops.parts.plans import Plan

_A_BLOCK_BYTES = 256 << 10  # a block of a is read once for each tile of columns, so it should stay in the cache
_MOST_COPIED_ROWS, _MOST_COPIED_STEPS = 32, 2048
_MOST_BIASED_ROWS = 256
_SHORT_BYTES, _BYTES_AHEAD = 2048, 4096
_WEIGHT_COLUMNS, _WEIGHT_COLUMN_BYTES = 128, 512  # at least


class Method(NamedTuple):
    """What is comptime in the kernel."""

    rows: int  # of a tile
    columns: int
    line: cj.Type  # of sums
    packing: Packing
    copies_a: bool
    fetches_b: bool = False
    spreads: bool = False  # a tile's columns lie far apart and the next tile continues each, which makes long streams

    @property
    def span(self) -> int:
        """The steps of k in a line."""
        return self.line.width * self.packing.steps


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
    copies_a, packing = way.a.order != "rows" and n > 1, _packing(way)
    width = host.line_width(way.accumulator, at_most=k // packing.steps)
    rows = max(1, min(rows, m, width))
    columns = max(1, min(columns, n, packing.most_sums(rows, spare=int(packing.flips_b)) // rows, width))
    if sizes.is_exact(way):
        rows, columns = even_block(m, rows, 1), even_block(n, columns, 1)
    most_steps = _MOST_COPIED_STEPS * packing.steps if copies_a else sys.maxsize
    method = Method(rows, columns, way.accumulator.line(width), packing, copies_a)
    return split.where_it_pays(_launch, way, threads, most_steps, method=method)


def _packing(way: Problem) -> Packing:
    if way.a.order != "rows" and way.rough.n == 1:  # a is gathered
        return Packing.plain(way)
    return Packing.of(way, is_thin=way.rough.m <= 2)


def _launch(problem: Problem, threads: int, method: Method) -> cj.Launch:
    most_rows = _A_BLOCK_BYTES * problem.parts // max(problem.k * problem.types[0].bytes, 1)
    if method.copies_a:
        most_rows = _MOST_COPIED_ROWS
    elif method.packing.flips_b:
        most_rows = min(most_rows, _MOST_BIASED_ROWS)
    most = most_rows, round_up(problem.n, method.columns)
    grid = Grid.for_threads(problem, threads, (method.rows, method.columns), most)
    batches, m, n, k = problem.rough
    column_bytes = k * problem.types[1].bytes
    if m > method.rows:  # the hardware's prefetching would rest during all passes over b but the first
        fetches = n * column_bytes > host.CACHED_BYTES or batches * (m + n) * column_bytes > host.UNCACHED_BYTES
    else:  # it keeps up with one pass, unless the columns are too short for it to get going
        fetches = column_bytes <= _SHORT_BYTES * min(m, 2) and batches * n * column_bytes > host.UNCACHED_BYTES
    # A weight that would fit a cache still comes from memory in a model, whose other layers push it out. Spreading
    # doubles its speed there.
    is_weight = batches == 1 and column_bytes >= _WEIGHT_COLUMN_BYTES and n >= _WEIGHT_COLUMNS
    spreads = (is_weight and m <= method.rows) or (m <= 2 and n * column_bytes > 2 * host.UNCACHED_BYTES)
    method = method._replace(fetches_b=fetches, spreads=spreads)
    return sizes.bind(dots_matmul, grid.cubes(problem), problem, grid=grid, method=method)


@cj.cpu_kernel
def dots_matmul(
    first: cj.Tensor, second: cj.Tensor, result: cj.Tensor, problem: Problem, grid: Grid, method: cj.comptime[Method]
) -> None:
    grid.for_each_block(problem, first, second, result, partial(_multiply_block, problem, method))


@cj.function
def _multiply_block(problem: Problem, method: Method, block: Block) -> None:
    a, b, out, rows, columns, steps = block
    b = b.transposed if problem.b.order == "neither" else b.transposed._replace(column_stride=1)
    head = cj.select(steps < 8 * method.span, 0, b.to_alignment(method.span)) if b.has_dense_rows else 0
    if method.copies_a:
        a = _copy(method, a, rows, steps, head)
    biases = _biases(method, a, rows, steps) if method.packing.flips_b else None
    passes = ceil_div(rows, method.rows)
    share, pace = ceil_div(steps, passes), ceil_div(method.span, passes)
    tiles = ceil_div(columns, method.columns)
    apart, onward = (tiles, 1) if method.spreads else (1, method.columns)
    lead = onward * (1 + _BYTES_AHEAD // (onward * steps * problem.types[1].bytes + 1))  # columns, for prefetches
    for column in range(0, tiles * onward, onward):
        b_tile, count = b.at(column, 0)._replace(row_stride=b.row_stride * apart), ceil_div(columns - column, apart)
        b_columns = [b_tile.at(min(at, count - 1), 0) for at in range(method.columns)]
        for row in range(0, rows, method.rows):
            a_rows = [a.at(min(row + at, rows - 1), 0) for at in range(method.rows)]
            later = b_tile._replace(start=b.offset(column + lead, row // method.rows * share))
            totals = _multiply(method, a_rows, b_columns, head, steps, (later, pace) if method.fetches_b else None)
            to = out.at(row, column)._replace(column_stride=out.column_stride * apart)
            _store(totals, None if biases is None else biases.at(row, 0), to, rows - row, count)


def _copy(method: Method, a: Matrix, rows: Any, steps: Any, head: Any) -> Matrix:
    """With dense rows, which are aligned where b's columns are."""
    pitch = _MOST_COPIED_STEPS * method.packing.steps + method.span
    copy = Matrix(cj.shared(method.packing.left, _MOST_COPIED_ROWS, pitch), -head % method.span, pitch, 1)
    write(a, copy, rows, steps, method.line, is_thin=method.rows <= 2)
    return copy


@cj.function
def _biases(method: Method, a: Matrix, rows: Any, steps: Any) -> Matrix:
    biases = Matrix(cj.shared(method.line.scalar, _MOST_BIASED_ROWS + method.line.width), 0, 1, 0)
    for row in range(0, rows, method.rows):
        to = biases.at(row, 0)
        corrections.write_biases(method.packing, a.at(row, 0), rows - row, steps, method.rows, to, method.line)
    return biases


@cj.function
def _store(totals: list, biases: Matrix | None, out: Matrix, rows: Any, columns: Any) -> None:
    if not out.has_dense_rows:
        totals, out, rows, columns = transposed(totals), out.transposed, columns, rows
        biases = None if biases is None else biases.transposed
    for row, lines in enumerate(totals):
        if row and row >= rows:
            break
        sums = fold_each(lambda x, y: x + y, lines)
        if biases is not None:
            sums += biases.load(row, 0, sums.type.width if biases.has_dense_rows else 1)
        out.store(row, 0, sums, min(columns, len(lines)))


@cj.function
def _multiply(
    method: Method, a_rows: list[Matrix], b_columns: list[Matrix], head: Any, depth: Any, ahead: tuple | None
) -> list:
    """`ahead` is where this pass starts to fetch the next columns, and how far it goes in each step."""
    totals, span = zeros(method.line, len(a_rows), len(b_columns)), method.span
    add_step = partial(_add_step, method, a_rows, b_columns)
    first, tail = head, depth - (depth - head) % span
    if len(a_rows) * len(b_columns) < 4:
        whole_lines = (tail - head) // span
        totals, done = add_in_turns(lambda sums, at: add_step(sums, head + at * span, None), totals, whole_lines)
        first = head + done * span
    fetched = cj.i64(0)
    for step in range(first, tail, span):
        fetched = _fetch(ahead, len(b_columns), fetched)
        totals = add_step(totals, step, None)
    for end in range(2):
        count = cj.select(end, depth - tail, head)
        if count > 0:
            fetched = _fetch(ahead, len(b_columns), fetched)
            totals = add_step(totals, end * tail, count)
    return totals


def _fetch(ahead: tuple | None, columns: int, at: Any) -> Any:
    """Returns where the next step fetches."""
    if not ahead:
        return at
    for column in range(columns):
        ahead[0].prefetch(column, at)
    return at + ahead[1]


def _add_step(
    method: Method, a_rows: list[Matrix], b_columns: list[Matrix], totals: list, step: Any, count: Any
) -> list:
    packing, span = method.packing, method.span
    left = (packing.of_a(row.load(0, step, span, count)) for row in a_rows)
    right = (packing.of_b(column.load(0, step, span, count)) for column in b_columns)
    return packing.add_outer_product(totals, left, right)
