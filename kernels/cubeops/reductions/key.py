"""CubeCL's reduce key."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cubefarm as cf
from cubejit.dtypes import numpy_dtype

_LINE_BYTES = 16


class ReduceAutotuneKey(NamedTuple):
    elem_input: str
    elem_output: str
    elem_acc: str
    potential_line_size: int
    axis_is_contiguous: bool
    reduce_axis_shape: int
    reduce_count: int

    @classmethod
    def generate(
        cls,
        elem_input: str,
        elem_output: str,
        elem_acc: str,
        input_shape: Sequence[int],
        axis_is_contiguous: bool,
        axis: int,
    ) -> "ReduceAutotuneKey":
        others = list(input_shape)
        length = others.pop(axis)
        return cls(
            elem_input,
            elem_output,
            elem_acc,
            potential_line_size=math.gcd(length, _LINE_BYTES // numpy_dtype(elem_input).itemsize),
            axis_is_contiguous=axis_is_contiguous,
            reduce_axis_shape=cf.anchor(length, min=16, max=4096),
            reduce_count=cf.anchor(math.prod(others), max=16384, base=4),
        )
