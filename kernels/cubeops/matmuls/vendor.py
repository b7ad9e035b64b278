"""The product that the arrays' own library gives. On a GPU that is cuBLAS's, and the rest is left to our kernels."""

import sys
from typing import Any

import numpy as np

import cubefarm as cf
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import LONG_NAMES
from cubeops.matmuls.cuda import cublas
from cubeops.matmuls.options import describe_call
from cubeops.matmuls.reference import reference
from cubeops.parts.operands import as_array


def product(
    a: Array, b: Array, *, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: bool = False
) -> Array:
    is_scaled = scale_a is not None or scale_b is not None
    is_plain = out_dtype is None and not is_scaled and not tf32
    if is_plain and type(a) is np.ndarray is type(b) and a.dtype.char in "fd" and a.dtype is b.dtype:
        return a @ b
    library = arrays.library(a) or "numpy"
    if library != (arrays.library(b) or "numpy"):
        raise cf.Unsupported("the arrays are not from one library")
    if library == "numpy":
        return reference(a, b, out_dtype=out_dtype, scale_a=scale_a, scale_b=scale_b)
    if library == "torch":
        torch, device = sys.modules["torch"], "cuda" if a.is_cuda else "cpu"
        if torch.is_autocast_enabled(device):  # it would narrow the operands, and no other tunable does
            with torch.autocast(device, enabled=False):
                return product(a, b, out_dtype=out_dtype, scale_a=scale_a, scale_b=scale_b, tf32=tf32)
        if is_plain and a.dtype is b.dtype and a.is_floating_point() and a.itemsize > 1:
            return ((a.detach() @ b.detach()) if a.requires_grad or b.requires_grad else a @ b).contiguous()
        return _of_torch(as_array(a).detach(), as_array(b).detach(), out_dtype, scale_a, scale_b, tf32)
    if is_scaled:
        raise cf.Unsupported("CuPy has no scaled product")
    try:
        return _of_cupy(a, b, out_dtype, tf32)
    except NotImplementedError as error:  # CuPy refuses cuBLAS while a graph is captured
        raise cf.Unsupported(str(error)) from None


def _of_cupy(a: Array, b: Array, out_dtype: Any, tf32: bool) -> Array:
    try:
        return cublas.product(a, b, out_dtype, tf32)
    except cf.Unsupported:
        if tf32 or not {a.dtype.char, b.dtype.char} & set("fd"):  # our tensor-core kernels beat a widened copy
            raise
    return reference(a, b, out_dtype=out_dtype)


def _of_torch(a: Array, b: Array, out_dtype: Any, scale_a: Any, scale_b: Any, tf32: bool) -> Array:
    """PyTorch has a function for each, which raises for the sizes and layouts that it does not take."""
    torch, (problem, _, setting) = sys.modules["torch"], describe_call(a, b, out_dtype, scale_a, scale_b, tf32)
    (left, right, result), kinds = problem.types, setting.scales.kinds
    dtype, is_unscaled = getattr(torch, LONG_NAMES[result.name]), not any(kinds)
    try:
        if is_unscaled and left is right is result and left.is_float:
            if not (setting.tf32 and a.is_cuda) or torch.backends.cuda.matmul.fp32_precision == "tf32":
                return (a @ b).contiguous()
        elif a.is_cuda and a.ndim == b.ndim == 2:
            if left.is_storage and kinds == ("array", "array"):
                return torch._scaled_mm(a, b, scale_a.detach(), scale_b.detach(), out_dtype=dtype)
            if is_unscaled and (left.name, right.name, result.name) == ("i8", "i8", "i32"):
                return torch._int_mm(a, b)
            if is_unscaled and left is right and left.is_half:
                return torch.mm(a, b, out_dtype=dtype)
    except (RuntimeError, ValueError) as error:
        raise cf.Unsupported(str(error)) from None
    raise cf.Unsupported("PyTorch does not multiply these types with these options")
