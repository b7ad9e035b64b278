"""The right answer, from the array's own library, and the inputs on which a sweep asks for it."""

from typing import Any

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array, converted
from cubejit.dtypes import numpy_dtype
from cubeops.parts.operands import Operand, array_module, as_array, as_result, overwrite
from cubeops.reductions.operations import ARITHMETIC, Reduction
from cubeops.reductions.problem import describe

TORCH_NAMES = {"min": "amin", "max": "amax"}


def reference(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> Array:
    """Floats are added in f64, since no library adds them pairwise on every axis."""
    wanted = describe(Operand.of(x), op, axis, acc_dtype, out_dtype)[0].reduction
    return accumulated(x, wanted._replace(accumulator=cj.f64) if wanted.rounds else wanted, axis)


def accumulated(x: Array, wanted: Reduction, axis: int) -> Array:
    """The library's answer, with cubeops' accumulator and result types."""
    x = as_array(x)
    if wanted.input.is_half or wanted.input.is_storage:
        x = converted(x, "f32")
    if not x.ndim:
        x = x[None]
    fold = _of_torch if arrays.library(x) == "torch" else _of_numpy
    if wanted.op == "mean" and not wanted.accumulator.is_float:  # NumPy would drop the fraction
        found = converted(fold(x, wanted._replace(op="sum"), axis), "f64") / x.shape[axis]
    else:
        found = fold(x, wanted, axis)
    return as_result(converted(found, wanted.output.name))


def _of_numpy(x: Array, wanted: Reduction, axis: int) -> Array:
    """CuPy has the same methods."""
    options = {"dtype": numpy_dtype(wanted.accumulator.name)} if wanted.op in ARITHMETIC else {}
    return getattr(x, wanted.op)(axis, **options)


def _of_torch(x: Array, wanted: Reduction, axis: int) -> Array:
    """PyTorch reduces few unsigned types, so i64 stands in for all integers."""
    type = wanted.accumulator
    x = converted(x, type.name if type.is_float else "i64")
    flips_sign = type is cj.u64 and wanted.op not in ARITHMETIC  # which keeps their order
    if flips_sign:
        x = x ^ cj.i64.lowest
    found = getattr(x, TORCH_NAMES.get(wanted.op, wanted.op))(axis).contiguous()
    if wanted.finds_index:
        return found
    return converted(found ^ cj.i64.lowest if flips_sign else found, type.name)


def inputs(x: Array, op: str, axis: int) -> tuple[Array, str, int]:
    """A product of many random numbers is 0 or infinite, which would check nothing. Other operations take any data."""
    if op != "prod" or not x.ndim or 0 in x.shape:
        return x, op, axis
    if Operand.of(x).type.is_float:
        overwrite(x, lambda values: _near_one(converted(values, "f64"), x.shape[axis]))
    else:
        overwrite(x, lambda values: converted(values, "i64") | 1)  # odd numbers never wrap to 0
    return x, op, axis


def _near_one(noise: Array, length: int) -> Array:
    """With the signs of the noise."""
    xp = array_module(noise)
    return xp.copysign(xp.exp(xp.sin(40 * noise) * length**-0.5), noise)
