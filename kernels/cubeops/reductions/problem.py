"""NumPy's rules for a reduction's axis and types, ending in the plain problem that every family solves."""

import operator
from typing import Any, NamedTuple

import numpy as np

import cubejit as cj
from cubejit.arrays import dense_strides
from cubeops.parts import axes
from cubeops.parts.axes import Axis
from cubeops.parts.operands import Operand
from cubeops.reductions.key import ReduceAutotuneKey
from cubeops.reductions.operations import EXTREMES, OPERATIONS, Reduction


class Problem(NamedTuple):
    reduction: Reduction
    length: int  # of the reduced axis
    stride: int
    kept: tuple[Axis, ...]  # with the strides of the input and the output; the input's closest elements come last
    key: ReduceAutotuneKey

    @property
    def is_innermost(self) -> bool:
        """Whether the reduced axis has the closest elements in memory."""
        size, (stride, _) = self.kept[-1]
        is_closer = self.length > 1 and (not stride or 0 < abs(self.stride) <= abs(stride))
        return self.stride == 1 or size == 1 or is_closer

    @property
    def rough(self) -> tuple[int, int]:
        """The length and the number of outputs, as the key has them. Only these may decide what is comptime."""
        return self.key.reduce_axis_shape, self.key.reduce_count

    @property
    def input_bytes(self) -> int:
        return axes.count(self.kept) * self.length * self.reduction.input.bytes


def describe(x: Operand, op: str, axis: int, acc_dtype: Any, out_dtype: Any) -> tuple[Problem, tuple[int, ...]]:
    """The problem, and the shape of its dense result."""
    if op not in OPERATIONS:
        raise ValueError(f"reduce has no operation {op!r}; it has {', '.join(OPERATIONS)}")
    shape, strides = list(x.shape or [1]), list(x.strides or [1])
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise np.exceptions.AxisError(axis, len(x.shape))
    length, stride = shape.pop(axis), strides.pop(axis)
    if not length and op in EXTREMES:
        raise ValueError(f"cannot take the {op} of an empty axis")
    kept = map(Axis, shape, zip(strides, dense_strides(shape), strict=True))
    in_memory_order = sorted(kept, key=lambda each: place_in_memory(each.strides[0]))
    reduction = _reduction(op, x.type, length, acc_dtype, out_dtype)
    types = reduction.input.name, reduction.output.name, reduction.accumulator.name
    key = ReduceAutotuneKey.generate(*types, x.shape or [1], stride == 1, axis)
    return Problem(reduction, length, stride, axes.merged(in_memory_order, 2), key), tuple(shape)


def place_in_memory(stride: int) -> tuple[bool, int]:
    """Sorts axes from the outermost to the one with the closest elements. Broadcast axes come first."""
    return stride != 0, -abs(stride)


def _reduction(op: str, type: cj.Type, length: int, acc_dtype: Any, out_dtype: Any) -> Reduction:
    usual = _usual_result(op, type)
    output = usual if out_dtype is None else _real_type("out_dtype", out_dtype)
    if op in EXTREMES:  # they are exact in any accumulator that holds the input, so the caller's is not needed
        accumulator = cj.u8 if type.is_bool else _widened(type)
    elif acc_dtype is not None:
        accumulator = _real_type("acc_dtype", acc_dtype)
    else:  # a wider output is asked for to gain precision or range, and a float must not come from a sum that wrapped
        may_wrap = not type.is_float and (op == "prod" or type.bits == 64)
        accumulator = cj.f64 if output is cj.f64 or (output.is_float and may_wrap) else _widened(usual)
    if accumulator.is_bool:
        raise TypeError(f"the {op} cannot accumulate in bool")
    index = cj.i32 if length < 1 << 31 and accumulator.bits < 64 else cj.i64
    return Reduction(op, type, accumulator, output, index)


def _usual_result(op: str, type: cj.Type) -> cj.Type:
    """NumPy's. A minifloat counts as f32."""
    if op.startswith("arg"):
        return cj.i64
    if type.is_storage:
        return cj.f32
    if type.is_float or op in EXTREMES:
        return type
    if op == "mean":
        return cj.f64
    return cj.u64 if type.kind == "u" else cj.i64


def _widened(type: cj.Type) -> cj.Type:
    return cj.f32 if type.is_half or type.is_storage else type


def _real_type(name: str, dtype: Any) -> cj.Type:
    type = cj.type_of(dtype)
    if type.is_complex or type.is_storage:
        raise TypeError(f"reduce: {name} is f16, bf16, f32, f64, an integer or bool: not {type}")
    return type
