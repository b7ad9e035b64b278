"""The right answer, from the arrays' own library, and the inputs on which a sweep asks for it."""

import math
from typing import Any

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array, converted
from cubeops.matmuls.options import describe_call, kind_of, largest_sum
from cubeops.parts.operands import Operand, array_module, as_array, as_result, overwrite
from cubeops.parts.tensors import without_autocast

_EXACT_IN_F64 = 1 << 53
_TF32_STEP = 1 / 16


def reference(
    a: Array, b: Array, *, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: bool = False
) -> Array:
    """In the type of the sums: NumPy has no fast product of halves."""
    problem, _, setting = describe_call(a, b, out_dtype, scale_a, scale_b, tf32)
    a, b = as_array(a), as_array(b)
    with without_autocast(a):
        found = _sums(a, b, setting.sums)
    if any(setting.scales.kinds):
        found = scaled(converted(found, "f32"), scale_a, scale_b, has_columns=b.ndim > 1)
    found = converted(found, problem.types[2].name)
    return found.contiguous() if arrays.library(found) == "torch" else as_result(found)


def _sums(a: Array, b: Array, type: cj.Type) -> Array:
    if type.is_float:
        return converted(a, type.name) @ converted(b, type.name)
    if largest_sum(Operand.of(a), Operand.of(b)) <= _EXACT_IN_F64:  # no library has a fast product of all integers
        return converted(converted(_sums(a, b, cj.f64), "i64"), type.name)
    if arrays.library(a) == "torch":  # it multiplies signed integers alone, and only on the host
        found = converted(a.cpu(), "i64") @ converted(b.cpu(), "i64")
        return converted(found, type.name).to(a.device)
    return converted(a, type.name) @ converted(b, type.name)


def scaled(sums: Array, scale_a: Any, scale_b: Any, has_columns: bool) -> Array:
    """A result has no columns if b is a vector."""
    numbers = [float(scale) for scale in (scale_a, scale_b) if kind_of(scale) == "number"]
    if numbers:
        sums = sums * math.prod(numbers)
    if kind_of(scale_a) == "array":
        sums = sums * _shaped(scale_a, scale_a.shape if has_columns else scale_a.shape[:-1])
    if kind_of(scale_b) == "array":
        sums = sums * _shaped(scale_b, scale_b.shape[-1:])
    return sums


def _shaped(scale: Array, shape: tuple[int, ...]) -> Array:
    """A scale of one element may have any rank."""
    return as_array(scale).reshape(() if math.prod(scale.shape) == 1 else shape)


def inputs(a: Array, b: Array, tf32: bool = False) -> tuple[Array, Array]:
    """With tf32 some of a GPU's variants round their operands and others do not, and they must all agree."""
    if tf32 and arrays.gpu_of(a) is not None and cj.type_of(a.dtype) is cj.type_of(b.dtype) is cj.f32:
        overwrite(a, exact_in_tf32)
        overwrite(b, exact_in_tf32)
    return a, b


def exact_in_tf32(array: Array) -> Array:
    """Nearby numbers that tf32 holds exactly, as f32 does the sums of their products."""
    return array_module(array).round(array / _TF32_STEP) * _TF32_STEP
