"""The reduction that the array's own library gives, with cubeops' accumulator and result types."""

import operator
from collections.abc import Callable
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubeops.parts import tensors
from cubeops.parts.operands import Operand, is_plain
from cubeops.reductions.operations import EXTREMES, Reduction
from cubeops.reductions.problem import describe
from cubeops.reductions.reference import TORCH_NAMES, accumulated


def plan(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> Callable[..., Array]:
    operand, library = Operand.of(x), arrays.library(x)
    wanted, type = describe(operand, op, axis, acc_dtype, out_dtype)[0].reduction, operand.type
    has_usual_types = wanted == describe(operand, op, axis, None, None)[0].reduction and not type.is_storage
    if library == "cupy" and (type.is_half or type.is_storage):
        raise cf.Unsupported("CuPy would need a widened copy, which costs more than our whole reduction")
    if library == "torch":
        # On a GPU autocast gives the sums of halves as f32.
        if has_usual_types and _suits_torch(wanted) and not (type.is_half and tensors.may_autocast(x)):
            method, index = getattr(x.__class__, TORCH_NAMES.get(op, op)), operator.index(axis)
            return lambda x, op, axis, acc_dtype=None, out_dtype=None: method(x, index).contiguous()
        if x.is_cuda and not (type.is_storage or tensors.needs_gradient(x) or tensors.is_intercepted(x)):
            raise cf.Unsupported("PyTorch would need a widened copy, which costs more than our whole reduction")
    elif has_usual_types and operand.shape and (library == "cupy" or (is_plain(x) and _suits_numpy(wanted))):
        return lambda x, op, axis, acc_dtype=None, out_dtype=None: getattr(x, op)(axis)
    return lambda x, op, axis, **types: accumulated(x, wanted, axis)


def _suits_numpy(wanted: Reduction) -> bool:
    """Halves must accumulate in f32."""
    return not wanted.input.is_half or wanted.op in ("min", "max")


def _suits_torch(wanted: Reduction) -> bool:
    """Whether its method gives NumPy's type, from cubeops' accumulator."""
    type = wanted.input
    if type.is_float:
        return not (type.is_half and wanted.op == "prod")
    if type is cj.u8:
        return wanted.op in EXTREMES
    return type.kind == "i" and wanted.op != "mean"
