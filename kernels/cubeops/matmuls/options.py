"""What a call may ask for beyond numpy.matmul: another result type, scales, and tf32."""

import math
from numbers import Real
from typing import Any, NamedTuple

import cubefarm as cf
import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array, dense_strides
from cubeops.matmuls.problem import Problem, accumulator_type, as_matrices, describe, key_of, result_type
from cubeops.parts.operands import Operand, as_array


class Scales(NamedTuple):
    """The factors of the result's elements. It is also a kernel's argument."""

    factor: cj.f32  # of the scales that are numbers
    row_step: cj.i32  # through the array `scale_a`: 0 if it has one element
    column_step: cj.i32
    kinds: cj.comptime[tuple[str, ...]]  # of `scale_a` and `scale_b`: "", "number" or "array"

    @property
    def arguments(self) -> dict[str, Any]:
        """For `bind`. The launch then takes the scales that are arrays between the operands and the result."""
        names = "row_scales", "column_scales"
        return {name: None for name in names if name not in self.of_arrays(*names)}

    def of_arrays(self, for_a: Any, for_b: Any) -> list[Any]:
        """Those of the two whose scale is an array."""
        return [each for each, kind in zip((for_a, for_b), self.kinds, strict=True) if kind == "array"]


UNSCALED = Scales(1, 0, 0, ("", ""))


class Types(NamedTuple):
    sums: cj.Type
    result: cj.Type


class Setting(NamedTuple):
    """What a GPU family is told besides the problem."""

    gpu: cj.Gpu
    sums: cj.Type
    scales: Scales = UNSCALED
    tf32: bool = False
    is_batched: bool = True  # as far as the key knows


def describe_call(
    a: Array, b: Array, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: bool = False
) -> tuple[Problem, tuple[int, ...], Setting]:
    """The problem, the shape of its result, and the rest."""
    given = as_array(a), as_array(b), *filter(arrays.library, (scale_a, scale_b))
    if len(libraries := dict.fromkeys(map(arrays.library, given))) > 1:
        raise TypeError(f"matmul takes arrays from one library, not {' and '.join(map(str, libraries))}")
    if len(gpus := dict.fromkeys(map(arrays.gpu_of, given))) > 1:
        places = ["the host" if gpu is None else f"GPU {gpu}" for gpu in gpus]
        raise TypeError(f"matmul takes arrays on one device, not on {' and '.join(places)}")
    lhs, rhs = Operand.of(given[0]), Operand.of(given[1])
    problem, shape = describe(lhs, rhs)
    scales = scales_of(scale_a, scale_b, rhs, shape)
    sums, result = types_of(lhs, rhs, out_dtype, any(scales.kinds))
    is_batched = key_of(*as_matrices(lhs, rhs)).batch > 1
    setting = Setting(cj.gpu_for(given[0]), sums, scales, bool(tf32) and lhs.type is rhs.type is cj.f32, is_batched)
    return problem._replace(types=(lhs.type, rhs.type, result)), shape, setting


def types_of(a: Operand, b: Operand, out_dtype: Any, is_scaled: bool) -> Types:
    usual = result_type(a.type, b.type)
    sums = accumulator_type(usual)
    if is_scaled and sums.bits > 32:
        raise TypeError(f"matmul: scales are f32, so they would spoil a product in {sums}")
    if out_dtype is None:
        result = cj.f32 if is_scaled and not usual.is_float else usual
    else:
        result = cj.type_of(out_dtype)
        is_allowed_integer = result.is_integer and sums.is_integer and not is_scaled
        if result.is_storage or not (result.is_float or is_allowed_integer):
            raise TypeError(
                f"matmul: out_dtype is f16, bf16, f32, f64, or an integer for unscaled integers: not {result}"
            )
    if result.is_float and not sums.is_float:  # an integer result wraps as NumPy's does, but a float must not
        return Types(cj.i32 if largest_sum(a, b) <= cj.i32.highest else cj.f64, result)
    is_wider = result.bits > sums.bits and not is_scaled
    return Types(result if is_wider else sums, result)


def largest_sum(a: Operand, b: Operand) -> int | float:
    """Of integers: a bound on the size of a sum. It takes k as the key has it, so one key has one type of sums."""
    sizes = [max(-operand.type.lowest, operand.type.highest) for operand in (a, b)]
    return math.prod(sizes) * cf.anchor(a.shape[-1])


def kind_of(scale: Any) -> str:
    return "" if scale is None else "array" if arrays.library(scale) else "number"


def scales_of(scale_a: Any, scale_b: Any, b: Operand, shape: tuple[int, ...]) -> Scales:
    """`shape` is the result's."""
    rows, n = (shape[:-1], shape[-1]) if len(b.shape) > 1 else (shape, 1)
    steps = _step("scale_a", scale_a, [(*rows, 1)]), _step("scale_b", scale_b, [(n,), (1, n)])
    factor = math.prod(float(scale) for scale in (scale_a, scale_b) if kind_of(scale) == "number")
    return Scales(factor, *steps, (kind_of(scale_a), kind_of(scale_b)))


def _step(name: str, scale: Any, shapes: list[tuple[int, ...]]) -> int:
    if scale is None or isinstance(scale, Real):
        return 0
    if not arrays.library(scale) or (operand := Operand.of(scale)).type is not cj.f32:
        raise TypeError(f"matmul: {name} is a number or an f32 array, not {getattr(scale, 'dtype', type(scale))}")
    if math.prod(operand.shape) == 1:
        return 0
    if operand.shape not in shapes:
        raise ValueError(f"matmul: {name} has one element, or the shape {shapes[0]}: not {operand.shape}")
    axes = zip(operand.shape, operand.strides, dense_strides(operand.shape), strict=True)
    if 0 not in operand.shape and any(size > 1 and stride != dense for size, stride, dense in axes):
        raise ValueError(f"matmul: {name} must be contiguous, and its strides are {operand.strides}")
    return 1
