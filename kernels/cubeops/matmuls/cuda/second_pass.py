"""Split-K through global memory: a first kernel leaves the sums of each part, and a second adds and scales them."""

from collections.abc import Callable

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubeops.matmuls.cuda.epilogue import scaled
from cubeops.matmuls.options import UNSCALED, Scales, Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

_UNITS = 128


def in_two_passes(family: Callable[[Problem, Setting], Plan], problem: Problem, setting: Setting, parts: int) -> Plan:
    size, scales, type = problem.result_size, setting.scales, setting.sums
    multiply = family(
        problem._replace(types=(*problem.types[:2], type), parts=parts), setting._replace(scales=UNSCALED)
    )
    sizes = {"parts": parts, "size": size, "columns": problem.m if problem.swapped else problem.n}
    add = add_parts.bind(cubes=ceil_div(size, _UNITS), units=_UNITS, scales=scales, **sizes, **scales.arguments)

    def run(first: Array, second: Array, *others: Array) -> None:
        sums = arrays.empty([parts * size], type.name, like=first)  # each call's own: calls may overlap
        multiply(first, second, sums)
        add(sums, *others)

    return run


@cj.kernel
def add_parts(
    sums: cj.Tensor,
    row_scales: cj.Tensor | None,
    column_scales: cj.Tensor | None,
    out: cj.Tensor,
    scales: Scales,
    parts: cj.comptime[int],
    size: int,
    columns: int,
) -> None:
    at = cj.ABSOLUTE_POS_X
    if at < size:
        terms = [sums.load(part * size + at) for part in range(parts)]
        out.store(at, scaled(sum(terms[1:], terms[0]), scales, row_scales, column_scales, *divmod(at, columns)))
