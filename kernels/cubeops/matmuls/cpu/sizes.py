"""How a CPU kernel learns its sizes: at run time, or as comptime values if it is built for one call."""

from typing import Any

import cubejit as cj
from cubeops.matmuls.problem import Problem, Rough
from cubeops.parts import axes


class _Exact(Rough):
    pass


def made_exact(problem: Problem) -> Problem:
    """A family then fits its tiles to the very sizes, and its binary serves no others."""
    return problem._replace(rough=_Exact(axes.count(problem.batches), problem.m, problem.n, problem.k))


def is_exact(problem: Problem) -> bool:
    return isinstance(problem.rough, _Exact)


def bind(kernel: cj.Kernel, cubes: Any, problem: Problem, **others: Any) -> cj.Launch:
    if is_exact(problem):
        return exact_matmul.bind(cubes=cubes, body=kernel.__wrapped__, problem=problem, others=tuple(others.items()))
    return kernel.bind(cubes=cubes, problem=problem, **others)


@cj.cpu_kernel
def exact_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    body: cj.comptime[Any],
    problem: cj.comptime[Problem],
    others: cj.comptime[tuple],
) -> None:
    cj.function(body)(first, second, result, problem, **dict(others))
