"""Runs a family on arrays. Planning takes some 50 microseconds, so plans are kept."""

from functools import lru_cache
from typing import Any

from numpy import dtype as NumpyType
from numpy import empty, ndarray

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.cpu.host import threads
from cubejit.dtypes import numpy_dtype
from cubeops.matmuls.problem import describe
from cubeops.parts.operands import Operand, as_array, as_result
from cubeops.parts.plans import MAX_PLANS, Family, Plan, launch_or_decline


def run(family: Family, a: Array, b: Array, config: dict[str, Any]) -> Array:
    if type(a) is ndarray is type(b):  # a small product is over in a microsecond, so this path makes few calls
        try:
            plan, shape, dtype = _numpy_plan(
                family, threads(), a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype, **config
            )
            out = empty(shape, dtype)
            plan(a, b, out)
            return out if shape else out[()]
        except (cj.Unsupported, cj.MissingToolchain, TypeError):
            pass  # misaligned or byte-swapped arrays are copied below, and other errors come again
    a, b = as_array(a), as_array(b)
    if arrays.library(a) != arrays.library(b):
        raise TypeError(f"matmul takes two arrays from one library, not {arrays.library(a)} and {arrays.library(b)}")
    plan, shape, name = _plan(family, threads(), Operand.of(a), Operand.of(b), **config)
    out = arrays.empty(shape, name, like=a)
    launch_or_decline(plan, a, b, out)
    return as_result(out)


@lru_cache(MAX_PLANS)
def _plan(family: Family, threads: int, a: Operand, b: Operand, /, **config: Any) -> tuple[Plan, tuple, str]:
    problem, shape = describe(a, b)
    swaps = config.pop("swap", False)
    return family(problem.transposed if swaps else problem, threads, **config), shape, problem.types[2].name


@lru_cache(MAX_PLANS)
def _numpy_plan(family: Family, threads: int, /, *layouts: Any, **config: Any) -> tuple[Plan, tuple, NumpyType]:
    plan, shape, name = _plan(family, threads, Operand.of_numpy(*layouts[:3]), Operand.of_numpy(*layouts[3:]), **config)
    return plan, shape, numpy_dtype(name)
