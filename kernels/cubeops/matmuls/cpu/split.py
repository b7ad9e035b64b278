"""Matmul for a CPU in parts of k, each with a result of its own: for threads, or to fit a cache."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype
from cubeops.matmuls.blocks import useful_threads
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.operands import ceil_div, round_up
from cubeops.parts.plans import Plan

_LEAST_STEPS, _LEAST_BYTES = 512, 1 << 20
_MOST_ROWS, _SHORT_RUN = 32, 128


def where_it_pays(
    family: Callable[..., Plan], problem: Problem, threads: int, most_steps: int = sys.maxsize, **config: Any
) -> Plan:
    """The family's plan, over parts of k if threads cannot share this key's result, or if k passes `most_steps`."""
    batches, m, n, k = problem.rough
    is_large = k >= _LEAST_STEPS and (m + n) * k * problem.accumulator.bytes >= _LEAST_BYTES
    # Cutting the columns of a row-major b would leave each thread short runs of memory.
    is_skinny = problem.b.order == "rows" and (m <= 2 or (m <= _MOST_ROWS and n <= _SHORT_RUN * threads))
    is_shared = threads > 1 and batches == 1 and is_large and (is_skinny or 4 * m * n <= k)
    if not is_shared and k <= most_steps:
        return family(problem, threads, **config)

    parts = round_up(ceil_div(problem.k, most_steps), useful_threads(problem, threads) if is_shared else 1)
    type, size = problem.accumulator, problem.result_size
    multiply = family(problem._replace(types=(*problem.types[:2], type), parts=parts), threads, **config)
    add, dtype = add_parts.bind(parts=parts, size=size, width=host.line_width(type)), numpy_dtype(type.name)

    def run(a: Array, b: Array, out: Array) -> None:
        sums = np.empty(parts * size, dtype)
        multiply(a, b, sums)
        add(sums, out)

    return run


@cj.cpu_kernel
def add_parts(sums: cj.Tensor, result: cj.Tensor, parts: int, size: int, width: cj.comptime[int]) -> None:
    for at in range(0, size, width):
        total = sums.load(at, width, size - at)
        for part in range(1, parts):
            total += sums.load(part * size + at, width, size - at)
        result.store(at, total, size - at)
