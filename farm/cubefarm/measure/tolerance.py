"""How far a right answer may be from the reference's, by default. docs/measurement.md has the reasoning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cubefarm.backends.arrays.memory import is_float, is_fp8
from cubefarm.calls.spec import ArraySpec, Shape


class _Precision(NamedTuple):
    epsilon: float
    least: float  # subnormal
    allowed: float = 0  # epsilons of error in the norm, on top of that of sums, which are expected to run in f32


_PRECISIONS = {
    "e5m2": _Precision(2**-2, 2**-16, 0.5),
    "e4m3": _Precision(2**-3, 2**-9, 0.5),
    "bf16": _Precision(2**-7, 2**-133, 1.5),
    "f16": _Precision(2**-10, 2**-24, 3),
    **dict.fromkeys(("f32", "c64"), _Precision(2**-23, 2**-149)),
    **dict.fromkeys(("f64", "c128"), _Precision(2**-52, 2**-1074)),
}
_EPSILONS_OF_A_SUM, _EPSILONS_A_ROOT_TERM = 128, 2
_FP8_SUMS = 2**-10  # Hopper's tensor cores keep about 14 bits of a sum of fp8 products


def relative_tolerance(dtypes: list[str], inputs: Sequence[ArraySpec], shape: Shape) -> float:
    """For an answer of this shape in these types. Rounding errors in a sum grow with the root of its length."""
    involved = {*dtypes, *(spec.dtype for spec in inputs if is_float(spec.dtype))}
    summed_in = _PRECISIONS["f64" if involved <= {"f64", "c128"} else "f32"]
    terms = max((max(*spec.shape, math.prod(spec.shape) / math.prod(shape), 1) for spec in inputs), default=1)
    if all(spec.shape == shape for spec in inputs):  # a map or a scan, and no sum of it all
        terms /= 16
    rounding = max(_PRECISIONS[name].allowed * _PRECISIONS[name].epsilon for name in dtypes)
    rounding += _FP8_SUMS * any(map(is_fp8, involved - {*dtypes}))
    return rounding + summed_in.epsilon * (_EPSILONS_OF_A_SUM + _EPSILONS_A_ROOT_TERM * math.sqrt(terms))


def least_step(dtypes: list[str]) -> float:
    return max(_PRECISIONS[name].least for name in dtypes)
