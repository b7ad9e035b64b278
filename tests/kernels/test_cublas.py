"""The arguments that cuBLAS gets, judged with no GPU by a real BLAS: both have Fortran's conventions."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings.runtime import cudaDataType
from scipy.linalg import cython_blas

from cubeops.matmuls.cuda import cublas


def fortran_sgemm():
    """SciPy's Python wrapper would work the pitches out for itself, so this is the bare function."""
    capsule = ctypes.py_object(cython_blas.__pyx_capi__["sgemm"])
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(address)


def gemm(handle, a_form, b_form, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, how):
    assert a_type == b_type == c_type == cudaDataType.CUDA_R_32F
    m, n, k, lda, ldb, ldc = (ctypes.byref(ctypes.c_int(each)) for each in (m, n, k, lda, ldb, ldc))
    fortran_sgemm()((b"N", b"T")[a_form], (b"N", b"T")[b_form], m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)


def gemm_batched(*args):
    first, (a, *a_rest, a_step), (b, *b_rest, b_step) = args[:7], args[7:11], args[11:15]
    beta, c, *c_rest, c_step, count, compute, how = args[15:]
    for batch in range(count):
        a_at, b_at, c_at = (start + 4 * batch * step for start, step in ((a, a_step), (b, b_step), (c, c_step)))
        gemm(*first, a_at, *a_rest, b_at, *b_rest, beta, c_at, *c_rest, compute, how)


class OnGpu(np.ndarray):
    data = property(lambda array: SimpleNamespace(ptr=array.ctypes.data, device_id=0))
    device = nullcontext(SimpleNamespace(cublas_handle=0))


@pytest.fixture
def product(monkeypatch):
    library = SimpleNamespace(gemmEx=gemm, gemmStridedBatchedEx=gemm_batched, CUBLASError=OSError)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(cublas=library)))
    arrays = SimpleNamespace(empty=lambda shape, dtype, like: np.full(shape, np.nan, "f4").view(OnGpu))
    monkeypatch.setattr(cublas, "arrays", arrays)
    yield lambda a, b: np.asarray(cublas.product(a.view(OnGpu), b.view(OnGpu), None, False))
    cublas._plan.cache_clear()


@pytest.mark.parametrize(("m", "n"), [(3, 7), (1, 7), (3, 1)])
def test_each_layout(product, random, m, n):
    for a in random(m, 5), random(5, m).T, random(m, 9)[:, :5]:
        for b in random(5, n), random(n, 5).T, random(n, 9).T[:5]:
            np.testing.assert_allclose(product(a, b), a @ b, atol=1e-5)


def test_batches(product, random):
    for a in random(3, 5), random(4, 5, 3).mT:
        b = random(4, 7, 6)[..., :5].mT
        np.testing.assert_allclose(product(a, b), a @ b, atol=1e-5)


def test_the_types_have_nvidias_numbers():
    names = {"f32": "32F", "f64": "64F", "f16": "16F", "i8": "8I", "i32": "32I", "bf16": "16BF"}
    assert {ours: getattr(cudaDataType, f"CUDA_R_{theirs}") for ours, theirs in names.items()} == cublas._DATA_TYPES
