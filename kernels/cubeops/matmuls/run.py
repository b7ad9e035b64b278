"""Turns a family's plan into a function of the call's arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import empty, ndarray

import cubejit as cj
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype
from cubeops.matmuls.options import Setting, describe_call
from cubeops.matmuls.problem import Problem
from cubeops.parts.operands import as_array, is_plain
from cubeops.parts.plans import Plan, declined, for_any_arrays


def planned(
    family: Callable[..., Plan],
    device: str,
    a: Array,
    b: Array,
    *,
    out_dtype: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    tf32: bool = False,
    **config: Any,
) -> Callable[..., Array]:
    problem, shape, setting = describe_call(a, b, out_dtype, scale_a, scale_b, tf32)
    on_gpu = device == "cuda"
    plan = family(problem, setting, **config) if on_gpu else _cpu_plan(family, problem, setting, **config)
    name = problem.types[2].name
    general = for_any_arrays(plan, shape, name, as_array(a))
    if "array" in setting.scales.kinds:
        names = setting.scales.of_arrays("scale_a", "scale_b")
        return lambda a, b, **options: general(a, b, *[options[name] for name in names])
    if not (shape and is_plain(a) and is_plain(b)):
        return lambda a, b, **options: general(a, b)
    dtype, launch = numpy_dtype(name), plan.__call__  # type: ignore[operator]

    # A small product is over in a microsecond, and **options would build a dict.
    def run(
        a: ndarray, b: ndarray, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: Any = 0
    ) -> ndarray:
        try:
            launch(a, b, out := empty(shape, dtype))
        except cj.MissingToolchain as error:
            raise declined(error) from None
        return out

    return run


def _cpu_plan(
    family: Callable[..., Plan], problem: Problem, setting: Setting, *, swap: bool = False, **config: Any
) -> Plan:
    """With `swap`, the family computes the transpose of the result, as b.T @ a.T."""
    scales, sums = setting.scales, setting.sums
    is_direct = problem.accumulator is sums and not any(scales.kinds)
    plain = problem if is_direct else problem._replace(types=(*problem.types[:2], sums))
    multiply = family(plain.transposed if swap else plain, cj.threads(), **config)
    shapes = scales.of_arrays((-1, 1), (1, -1))

    def run(a: ndarray, b: ndarray, *others: ndarray) -> None:
        *factors, out = others
        multiply(a, b, found := empty((out.size // max(problem.n, 1), problem.n), numpy_dtype(sums.name)))
        if any(scales.kinds) and out.size:
            found = found.astype(np.float32, copy=False)
            for factor in [np.float32(scales.factor), *map(np.reshape, factors, shapes)]:
                found *= factor
        out[...] = found.reshape(out.shape)

    return multiply if is_direct else run
