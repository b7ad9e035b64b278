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
from cubeops.parts.operands import as_result, is_plain
from cubeops.parts.plans import Plan, declined, reader, result_maker
from cubeops.parts.tensors import leave_to_vendor_if_watched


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
    leave_to_vendor_if_watched(a, b, scale_a, scale_b)
    plan = family(problem, setting, **config) if device == "cuda" else _cpu_plan(family, problem, setting, **config)
    launch, type = plan.__call__, problem.types[2]  # type: ignore[operator]
    scale_readers = {name: reader(scale) for name, scale in setting.scales.of_arrays(("a", scale_a), ("b", scale_b))}
    if shape and is_plain(a) and is_plain(b) and not scale_readers:
        return _for_numpy(launch, shape, numpy_dtype(type.name))
    read_a, read_b = reader(a), reader(b)
    new_result, read_result = result_maker(shape, type, a)

    def run(a: Any, b: Any, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: Any = 0) -> Array:
        out = new_result()
        try:
            if scale_readers:
                scales = [read(scale_a if name == "a" else scale_b) for name, read in scale_readers.items()]
                launch(read_a(a), read_b(b), *scales, read_result(out))
            else:
                launch(read_a(a), read_b(b), read_result(out))
        except cj.MissingToolchain as error:
            raise declined(error) from None
        return out if shape else as_result(out)

    return run


def _for_numpy(launch: Plan, shape: tuple[int, ...], dtype: np.dtype) -> Callable[..., ndarray]:
    # A small product is over in a microsecond, and **options would build a dict.
    def run(a: Any, b: Any, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: Any = 0) -> ndarray:
        out = empty(shape, dtype)
        try:
            launch(a, b, out)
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
