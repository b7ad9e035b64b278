"""Matmul for a CPU and a few rows of a: whole rows of b are scaled and added, so memory is read in long runs."""

from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Block, Grid, add_outer_product, zeros
from cubeops.matmuls.cpu import copies, split
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.matrix import Matrix
from cubeops.parts.plans import Plan

_MOST_ROWS, _LEAST_LINES = 4, 16
_SUMS_BYTES = 256 << 10  # in the second-level cache: cutting the rows to fit the first costs more than it saves


def applies(problem: Problem) -> bool:
    _, m, n, _ = problem.rough
    return problem.b.order == "rows" and m <= _MOST_ROWS and n >= _LEAST_LINES * host.line_width(problem.accumulator)


def scaled_rows(problem: Problem, threads: int, *, streams: int) -> Plan:
    """Reads so many rows of b side by side. They lie far apart, and the next rows continue each."""
    if not applies(problem):
        raise cf.Unsupported("needs a few rows of a, and long, dense rows of b")
    rows = max(problem.rough.m, 1)
    streams = min(streams, host.accumulator_registers() // rows)
    return split.where_it_pays(_launch, problem, threads, rows=rows, streams=streams)


def _launch(problem: Problem, threads: int, rows: int, streams: int) -> cj.Launch:
    line = problem.accumulator.line(host.line_width(problem.accumulator))
    most = _SUMS_BYTES // rows // line.scalar.bytes
    grid = Grid.for_threads(problem, threads, (rows, line.width), (rows, most))
    shape, cubes = (rows, most + 2 * line.width), grid.cubes(problem)
    return rows_matmul.bind(cubes=cubes, problem=problem, grid=grid, sums_shape=shape, line=line, streams=streams)


@cj.cpu_kernel
def rows_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    problem: Problem,
    grid: Grid,
    sums_shape: cj.comptime[tuple[int, int]],
    line: cj.comptime[cj.Type],
    streams: cj.comptime[int],
) -> None:
    grid.for_each_block(problem, first, second, result, partial(_multiply, sums_shape, line, streams))


@cj.function
def _multiply(sums_shape: tuple[int, int], line: cj.Type, streams: int, block: Block) -> None:
    (rows, pitch), head = sums_shape, min(block.b.to_alignment(line.width), block.columns)
    sums = Matrix(cj.shared(line.scalar, rows, pitch), line.width - head, pitch, 1)  # aligned where b is
    for row in range(rows):
        for column in range(head - line.width, block.columns, line.width):
            sums.store(row, column, line(0))
    apart = block.steps // streams
    for step in range(apart):
        _add_rows(block, sums, rows, [step + stream * apart for stream in range(streams)], head, line)
    for step in range(streams * apart, block.steps):
        _add_rows(block, sums, rows, [step], head, line)
    copies.write(sums, block.out, block.rows, block.columns, line)


@cj.function
def _add_rows(block: Block, sums: Matrix, rows: int, steps: list, head: Any, line: cj.Type) -> None:
    factors = [[line(block.a.load(min(row, block.rows - 1), step)) for row in range(rows)] for step in steps]
    b_rows, tail = [block.b.at(step, 0) for step in steps], block.columns - (block.columns - head) % line.width
    if head > 0:
        _add_line(factors, b_rows, sums, 0, head, line)
    for column in range(head, tail, line.width):
        _add_line(factors, b_rows, sums, column, None, line)
    if tail < block.columns:
        _add_line(factors, b_rows, sums, tail, block.columns - tail, line)


def _add_line(factors: list, b_rows: list[Matrix], sums: Matrix, column: Any, count: Any, line: cj.Type) -> None:
    totals = zeros(line, len(factors[0]), 1)
    for of_step, b_row in zip(factors, b_rows, strict=True):
        totals = add_outer_product(totals, of_step, [b_row.load(0, column, line.width, count)])
    for row, [total] in enumerate(totals):
        sums.store(row, column, sums.load(row, column, line.width, count) + total, count)
