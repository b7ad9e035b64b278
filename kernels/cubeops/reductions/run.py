"""Runs a family on an array. Planning takes some 50 microseconds, so plans are kept."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy import empty, ndarray

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.cpu.host import threads
from cubejit.dtypes import numpy_dtype
from cubeops.parts.operands import Operand, as_array, as_result
from cubeops.parts.plans import MAX_PLANS, Family, Plan, launch_or_decline
from cubeops.reductions.problem import describe


def run(family: Family, x: Array, op: str, axis: int, options: dict[str, Any]) -> Array:
    """`options` is the config, with the call's acc_dtype and out_dtype if it has them."""
    if type(x) is ndarray:  # a short row is over in a microsecond, so this path makes few calls
        try:
            plan, shape, dtype = _numpy_plan(family, threads(), x.shape, x.strides, x.dtype, op, axis, **options)
            out = empty(shape, dtype)
            plan(x, out)
            return out if shape else out[()]
        except (cj.Unsupported, cj.MissingToolchain, TypeError):
            pass  # a misaligned or byte-swapped array is copied below, and other errors come again
    x = as_array(x)
    plan, shape, name = _plan(family, threads(), Operand.of(x), op, axis, **options)
    out = arrays.empty(shape, name, like=x)
    launch_or_decline(plan, x, out)
    return as_result(out)


@lru_cache(MAX_PLANS)
def _plan(
    family: Family,
    threads: int,
    x: Operand,
    op: str,
    axis: int,
    acc_dtype: Any = None,
    out_dtype: Any = None,
    **config: Any,
) -> tuple[Plan, tuple, str]:
    problem, shape = describe(x, op, axis, acc_dtype, out_dtype)
    return family(problem, threads, **config), shape, problem.reduction.output.name


@lru_cache(MAX_PLANS)
def _numpy_plan(family: Family, threads: int, /, *call: Any, **options: Any) -> tuple[Plan, tuple, np.dtype]:
    plan, shape, name = _plan(family, threads, Operand.of_numpy(*call[:3]), *call[3:], **options)
    return plan, shape, numpy_dtype(name)
