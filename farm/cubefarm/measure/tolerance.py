"""How far a right answer may be from the reference's, by default. docs/measurement.md has the reasoning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cubefarm.backends.arrays.base import is_float, is_minifloat
from cubefarm.calls.layout import ArraySpec, Shape


class Precision(NamedTuple):
    epsilon: float
    least: float  # subnormal
    largest: float
    allowed: float = 0  # epsilons of error in the norm, on top of that of sums, which are expected to run in f32
    is_signed: bool = True


_PRECISIONS = {
    "e8m0": Precision(1, 2**-127, 2**127, 0.5, is_signed=False),
    "e2m1": Precision(2**-1, 2**-1, 6, 0.5),
    "e2m3": Precision(2**-3, 2**-3, 7.5, 0.5),
    "e3m2": Precision(2**-2, 2**-4, 28, 0.5),
    "e5m2": Precision(2**-2, 2**-16, 57344, 0.5),
    "e4m3": Precision(2**-3, 2**-9, 448, 0.5),
    "bf16": Precision(2**-7, 2**-133, 3.38e38, 1.5),
    "f16": Precision(2**-10, 2**-24, 65504, 3),
    **dict.fromkeys(("f32", "c64"), Precision(2**-23, 2**-149, 3.4e38)),
    **dict.fromkeys(("f64", "c128"), Precision(2**-52, 2**-1074, 1.79e308)),
}
_EPSILONS_OF_A_SUM, _EPSILONS_A_ROOT_TERM = 128, 2
_EPSILONS_A_TRUNCATED_TERM = 1 / 64  # tensor cores truncate their sums, so that error grows with the length itself
_EPSILONS_A_ONE_SIDED_TERM = 1 / 8  # so does the error of adding like values to a large total
_FP8_SUMS = 2**-10  # Hopper's tensor cores keep about 14 bits of a sum of fp8 products


def precision_of(dtype: str) -> Precision:
    return _PRECISIONS[dtype]


def relative_tolerance(dtypes: list[str], inputs: Sequence[ArraySpec], shape: Shape, one_sided: bool = False) -> float:
    """For an answer of this shape in these types. Rounding errors in a sum grow with the root of its length.

    `one_sided` says that the inputs may all have one sign, so that such errors need not cancel.
    """
    involved = {*dtypes, *(spec.dtype for spec in inputs if is_float(spec.dtype))}
    summed_in = _PRECISIONS["f64" if involved <= {"f64", "c128"} else "f32"]
    terms = max((max(*spec.shape, math.prod(spec.shape) / math.prod(shape), 1) for spec in inputs), default=1)
    if all(spec.shape == shape for spec in inputs):  # a map or a scan, and no sum of it all
        terms /= 16
    rounding = max(_PRECISIONS[name].allowed * _PRECISIONS[name].epsilon for name in dtypes)
    if any(map(is_minifloat, involved - {*dtypes})):
        rounding += _FP8_SUMS
    epsilons = _EPSILONS_OF_A_SUM + _EPSILONS_A_ROOT_TERM * math.sqrt(terms)
    if len(inputs) > 1 and involved & {"f16", "bf16"}:
        epsilons += _EPSILONS_A_TRUNCATED_TERM * min(terms, max(max(spec.shape, default=1) for spec in inputs))
    if one_sided:
        epsilons += _EPSILONS_A_ONE_SIDED_TERM * min(terms, 1 << 17)
    return rounding + summed_in.epsilon * epsilons


def least_step(dtypes: list[str]) -> float:
    return max(_PRECISIONS[name].least for name in dtypes)
