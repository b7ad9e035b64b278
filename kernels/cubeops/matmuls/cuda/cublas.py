"""cuBLAS on CuPy's arrays. CuPy's own product copies transposed batches, and has no choice of types."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype
from cubeops.matmuls.options import types_of
from cubeops.matmuls.problem import describe
from cubeops.parts import axes
from cubeops.parts.matrix import Strides
from cubeops.parts.operands import Operand

_DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "i8": 3, "i32": 10, "bf16": 14}  # cudaDataType
_COMPUTE_TYPES = {"f32": 68, "f64": 70, "i32": 72, "tf32": 77}  # cublasComputeType_t
_RESULTS = {"f16": ("f16", "f32"), "bf16": ("bf16", "f32"), "f32": ("f32",), "f64": ("f64",), "i8": ("i32",)}
_ANY_ALGORITHM = -1
_ONE_AND_ZERO = {name: np.array([1, 0], numpy_dtype(name)) for name in ("f32", "f64", "i32")}  # alpha and beta


def product(a: Array, b: Array, out_dtype: Any, tf32: bool) -> Array:
    return _plan((a.shape, a.strides, a.dtype), (b.shape, b.strides, b.dtype), out_dtype, tf32)(a, b)


@lru_cache(maxsize=1024)
def _plan(first: tuple, second: tuple, out_dtype: Any, tf32: bool) -> Callable[[Array, Array], Array]:
    """cuBLAS is column-major, so it gets out.T = b.T @ a.T."""
    lhs, rhs = (
        Operand(shape, tuple(stride // dtype.itemsize for stride in strides), cj.type_of(dtype))
        for shape, strides, dtype in (first, second)
    )
    (problem, shape), left, right = describe(lhs, rhs), lhs.type, rhs.type
    sums, result = types_of(lhs, rhs, out_dtype, is_scaled=False)
    (m, n, k), (batches, steps) = problem[:3], problem.batches[0]
    if left is not right or result.name not in _RESULTS.get(left.name, ()):
        raise cj.Unsupported(f"cuBLAS does not multiply {left} and {right} into {result}")
    if batches != axes.count(problem.batches) or min(steps) < 0 or not all(0 < x < 2**31 for x in (m, n, k, batches)):
        raise cj.Unsupported("cuBLAS takes sizes from 1 to 2^31, and batches at one stride")
    (a_form, a_pitch), (b_form, b_pitch) = _layout(problem.a, m, k), _layout(problem.b, k, n)
    given, compute = _DATA_TYPES[left.name], _COMPUTE_TYPES["tf32" if tf32 and left is cj.f32 else sums.name]
    cuda, one = sys.modules["cupy"].cuda, _ONE_AND_ZERO[sums.name].ctypes.data
    gemm = cuda.cublas.gemmStridedBatchedEx if batches > 1 else cuda.cublas.gemmEx
    a_step, b_step, out_step, count = ([each] if batches > 1 else [] for each in (*steps, batches))
    a_rest, b_rest = (given, a_pitch, *a_step), (given, b_pitch, *b_step)
    out_rest = _DATA_TYPES[result.name], n, *out_step, *count, compute, _ANY_ALGORITHM

    def run(a: Array, b: Array) -> Array:
        if a.data.device_id != b.data.device_id:
            raise TypeError(f"matmul takes arrays on one GPU, not on {a.data.device_id} and {b.data.device_id}")
        out = arrays.empty(shape, result.name, like=a)
        operands = b.data.ptr, *b_rest, a.data.ptr, *a_rest, one + sums.bytes, out.data.ptr, *out_rest
        try:
            with a.device as device:
                gemm(device.cublas_handle, b_form, a_form, n, m, k, one, *operands)
        except cuda.cublas.CUBLASError as error:  # such as for bytes that are not in fours
            raise cj.Unsupported(str(error)) from None
        return out

    return run


def _layout(strides: Strides, rows: int, columns: int) -> tuple[int, int]:
    """Whether it is transposed, and its pitch."""
    is_transposed = strides.order == "columns"
    lines, run, pitch = (columns, rows, strides.column) if is_transposed else (rows, columns, strides.row)
    if strides.order == "neither" or (lines > 1 and not run <= pitch < 2**31):
        raise cj.Unsupported("cuBLAS takes dense rows or dense columns that do not overlap")
    return int(is_transposed), pitch if lines > 1 else run
