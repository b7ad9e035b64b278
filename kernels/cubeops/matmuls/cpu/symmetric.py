"""a @ a.T on a CPU: the tiles leave out what is above the diagonal, and a mirror image fills it in.

Only a kernel sees that the two operands are one array, since a plan serves all arrays with the same strides.
"""

from typing import Any

import cubejit as cj
from cubejit.arrays import Array
from cubeops.matmuls.cpu import copies
from cubeops.matmuls.problem import Problem
from cubeops.parts import axes, host
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

_LEAST_ROWS, _LEAST_MULTIPLIES = 32, 1 << 23  # for which a second launch costs next to nothing
_STRIP = 32


def _suits_key(problem: Problem) -> bool:
    batches, m, n, k = problem.rough
    is_large = m >= _LEAST_ROWS and batches * m * n * k >= _LEAST_MULTIPLIES
    return is_large and m == n and problem.types[0] is problem.types[1] and problem.a.order != problem.b.order


def may_be(problem: Problem) -> bool:
    """Whether b has the layout of a.T."""
    a, b = problem.a, problem.b
    is_alike = all(axis.strides[0] == axis.strides[1] for axis in problem.batches)
    return _suits_key(problem) and is_alike and (problem.m, a.row, a.column) == (problem.n, b.column, b.row)


def is_so(may_be: Any, first: cj.Array, second: cj.Array) -> Any:
    """In a kernel."""
    return may_be & (first.address() == second.address())


def completed(plan: Plan, problem: Problem, threads: int) -> Plan:
    if not _suits_key(problem):
        return plan
    is_possible = may_be(problem)
    cubes = host.useful_threads(threads, is_possible * problem.result_size * problem.types[2].bytes)
    width = host.line_width(problem.types[2], cj.f32)
    mirror = mirror_matmul.bind(cubes=cubes, problem=problem, may_be=is_possible, width=width)

    def run(a: Array, b: Array, out: Array) -> None:
        plan(a, b, out)
        mirror(a, b, out)

    return run


@cj.cpu_kernel
def mirror_matmul(
    first: cj.Tensor, second: cj.Tensor, result: cj.Tensor, problem: Problem, may_be: bool, width: cj.comptime[int]
) -> None:
    if is_so(may_be, first, second):
        strips = ceil_div(problem.m, _STRIP)
        for index in range(cj.CUBE_POS, axes.count(problem.batches) * strips, cj.CUBE_COUNT):
            batch, strip = divmod(index, strips)
            out, row = problem.views(first, second, result, batch)[2], strip * _STRIP
            rows, below = min(problem.m - row, _STRIP), out.transposed
            copies.write(below.at(0, row), out.at(0, row), row, rows, result.type.line(width))
            for column in range(row, row + rows):
                for above in range(row, column):
                    out.store(above, column, out.load(column, above))
