"""Runs a family on an array. Planning takes some 50 microseconds, so plans are kept."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import empty, ndarray

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.cpu.host import threads
from cubejit.dtypes import numpy_dtype
from cubeops.parts.operands import MAX_PLANS, Operand, as_array, as_result
from cubeops.reductions.problem import describe

Family = Callable[..., cj.Launch]


def run(family: Family, x: Array, op: str, axis: int, options: dict[str, Any]) -> Array:
    """`options` is the config, with the call's acc_dtype and out_dtype if it has them."""
    if type(x) is ndarray:  # a short row is over in a microsecond, so this path makes few calls
        try:
            launch, shape, dtype = _numpy_plan(family, threads(), x.shape, x.strides, x.dtype, op, axis, **options)
            out = empty(shape, dtype)
            launch(x, out)
            return out if shape else out[()]
        except (cj.Unsupported, TypeError):
            pass  # a misaligned or byte-swapped array is copied below, and other errors come again
    x = as_array(x)
    launch, shape, name = _plan(family, threads(), Operand.of(x), op, axis, **options)
    out = arrays.empty(shape, name, like=x)
    launch.run((x, out))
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
) -> tuple[cj.Launch, tuple, str]:
    problem, shape = describe(x, op, axis, acc_dtype, out_dtype)
    return family(problem, threads, **config), shape, problem.reduction.output.name


@lru_cache(MAX_PLANS)
def _numpy_plan(family: Family, threads: int, /, *call: Any, **options: Any) -> tuple[cj.Launch, tuple, np.dtype]:
    launch, shape, name = _plan(family, threads, Operand.of_numpy(*call[:3]), *call[3:], **options)
    return launch, shape, numpy_dtype(name)
