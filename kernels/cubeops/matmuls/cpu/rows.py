"""Matmul for a CPU and a few rows of a: whole rows of b are scaled and added, so memory is read in long runs."""

from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Block, Grid, zeros
from cubeops.matmuls.cpu import copies, corrections, split
from cubeops.matmuls.cpu.packing import Packing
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
    rows, packing = max(problem.rough.m, 1), Packing.of(problem)
    if packing.steps > 1:
        streams //= 2  # each reads as many rows as a word has steps
    streams = min(streams, host.accumulator_registers() // rows)
    return split.where_it_pays(_launch, problem, threads, rows=rows, streams=streams, packing=packing)


def _launch(problem: Problem, threads: int, rows: int, streams: int, packing: Packing) -> cj.Launch:
    line = problem.accumulator.line(host.line_width(problem.accumulator))
    most = _SUMS_BYTES // rows // line.scalar.bytes
    grid = Grid.for_threads(problem, threads, (rows, line.width), (rows, most))
    shape, cubes = (rows, most + 2 * line.width), grid.cubes(problem)
    return rows_matmul.bind(
        cubes=cubes, problem=problem, grid=grid, sums_shape=shape, line=line, streams=streams, packing=packing
    )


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
    packing: cj.comptime[Packing],
) -> None:
    grid.for_each_block(problem, first, second, result, partial(_multiply, sums_shape, line, streams, packing))


@cj.function
def _multiply(sums_shape: tuple[int, int], line: cj.Type, streams: int, packing: Packing, block: Block) -> None:
    (rows, pitch), head = sums_shape, min(block.b.to_alignment(line.width), block.columns)
    sums = Matrix(cj.shared(line.scalar, rows, pitch), line.width - head, pitch, 1)  # aligned where b is
    steps = block.steps // packing.steps
    if packing.flips_b:
        biases = Matrix(cj.shared(line.scalar, rows + line.width), 0, 1, 0)
        corrections.write_biases(packing, packing.words_of_a(block.a), block.rows, steps, rows, biases, line)
    for row in range(rows):
        first = line(biases.load(row, 0) if packing.flips_b else 0)
        for column in range(head - line.width, block.columns, line.width):
            sums.store(row, column, first)
    # A word takes its steps from far-apart rows too, so that the next word continues each.
    words = block._replace(a=packing.words_of_a(block.a, spread=steps), b=packing.words_of_b(block.b, spread=steps))
    apart = steps // streams
    for step in range(apart):
        _add_rows(packing, words, sums, rows, [step + stream * apart for stream in range(streams)], head, line)
    for step in range(streams * apart, steps):
        _add_rows(packing, words, sums, rows, [step], head, line)
    corrections.add_leftover_steps(packing, block, sums, line)
    copies.write(sums, block.out, block.rows, block.columns, line)


@cj.function
def _add_rows(packing: Packing, block: Block, sums: Matrix, rows: int, steps: list, head: Any, line: cj.Type) -> None:
    words = packing.word.line(line.width)
    factors = [[words(block.a.load(min(row, block.rows - 1), step)) for row in range(rows)] for step in steps]
    b_rows, tail = [block.b.at(step, 0) for step in steps], block.columns - (block.columns - head) % line.width
    add_line = partial(_add_line, packing, factors, b_rows, sums, line)
    if head > 0:
        add_line(0, head)
    for column in range(head, tail, line.width):
        add_line(column, None)
    if tail < block.columns:
        add_line(tail, block.columns - tail)


def _add_line(
    packing: Packing, factors: list, b_rows: list[Matrix], sums: Matrix, line: cj.Type, column: Any, count: Any
) -> None:
    totals = zeros(line, len(factors[0]), 1)
    for of_step, b_row in zip(factors, b_rows, strict=True):
        totals = packing.add_outer_product(totals, of_step, [b_row.load(0, column, line.width, count)])
    for row, [total] in enumerate(totals):
        sums.store(row, column, sums.load(row, column, line.width, count) + total, count)
