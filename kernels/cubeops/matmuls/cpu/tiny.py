"""Matmul for a CPU where all of b fits in registers, a line for each of its rows, as in a change of coordinates."""

from collections.abc import Callable
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Block, useful_threads
from cubeops.matmuls.cpu import copies, sizes
from cubeops.matmuls.problem import Problem
from cubeops.parts import axes, host
from cubeops.parts.axes import Axis
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block

_MOST_STEPS = 8
_LEAST_STAGED_ROWS, _STAGED_ROWS = 64, 256


def applies(problem: Problem) -> bool:
    return problem.rough.k <= _MOST_STEPS and problem.rough.n <= host.line_width(problem.accumulator)


def tiny(problem: Problem, threads: int) -> cj.Launch:
    """A cube takes a run of batches, since finding its place would take longer than one product."""
    if not applies(problem):
        raise cf.Unsupported("b does not fit in registers")
    _, _, n, k = problem.rough
    least = 16 // problem.types[1].bytes  # part of a shorter line is slow to load
    width = host.line_width(problem.accumulator, at_most=max(n, least)) if n > 1 else 1
    *outer, inner = axes.merged(problem.batches, 3)
    cuts = ceil_div(useful_threads(problem, threads), max(axes.count(outer), 1))
    run = even_block(inner.size, inner.size, 1, cuts)
    rows = even_block(problem.m, problem.m, 1, ceil_div(cuts, max(inner.size, 1)))
    cubes = ceil_div(problem.m, rows), ceil_div(inner.size, run), axes.count(outer) * bool(problem.n)
    problem = problem._replace(batches=axes.padded(axes.merged(outer, 3)))
    depths = (k,) if sizes.is_exact(problem) else tuple(range(k // 2 + bool(k), k + 1))  # each that has this key
    stages = problem.types[2] is cj.bf16 and not problem.swapped and problem.rough.m >= _LEAST_STAGED_ROWS
    comptime = {"depths": depths, "width": width, "multiply": _multiply_then_round if stages else _multiply}
    return sizes.bind(tiny_matmul, cubes, problem, inner=inner, run=run, rows=rows, **comptime)


@cj.cpu_kernel
def tiny_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    problem: Problem,
    inner: Axis,
    run: int,
    rows: int,
    depths: cj.comptime[tuple[int, ...]],
    width: cj.comptime[int],
    multiply: cj.comptime[Callable],
) -> None:
    a, b, out = problem.views(first, second, result, cj.CUBE_POS_Z)
    top, start = cj.CUBE_POS_X * rows, cj.CUBE_POS_Y * run
    height = min(problem.m - top, rows) if rows < problem.m else rows
    block = Block(a.at(top, 0), b, out.at(top, 0), height, problem.n, problem.k).later(start, inner)
    for depth in depths:
        if problem.k == depth:
            multiply(block, inner, min(inner.size - start, run), depth, problem.accumulator.line(width))


@cj.function
def _multiply_then_round(block: Block, axis: Axis, batches: Any, depth: int, line: cj.Type) -> None:
    """Rounding a line to bf16 takes longer than a row's product, so rows are rounded together, in full lines."""
    sums = Matrix(cj.shared(line.scalar, _STAGED_ROWS, line.width), 0, block.columns, 1)
    for batch in range(batches):
        whole = block.later(batch, axis)
        for top in range(0, block.rows, _STAGED_ROWS):
            rows = min(block.rows - top, _STAGED_ROWS)
            _multiply(whole._replace(a=whole.a.at(top, 0), out=sums, rows=rows), axis, 1, depth, line)
            to = whole.out.at(top, 0)._replace(column_stride=1)  # the result is dense
            copies.write(sums, to, 1, rows * block.columns, line.line(host.line_width(line.scalar)))


@cj.function
def _multiply(block: Block, axis: Axis, batches: Any, depth: int, line: cj.Type) -> None:
    # Part of a line is slow to store. A whole one may run on into later rows, which then overwrite it.
    last_whole = block.later(batches - 1, axis).out.start + block.rows * block.columns - line.width
    for batch in range(batches):
        a, b, out, rows, columns, _ = block.later(batch, axis)
        b_rows = [line(b.load(step, 0, line.width, columns)) for step in range(depth)]
        for row in range(rows):
            total = sum([line(a.load(row, step)) * b_row for step, b_row in enumerate(b_rows)], line(0))
            if out.offset(row, 0) <= last_whole:
                out.store(row, 0, total)
            else:
                out.store(row, 0, total, columns)
