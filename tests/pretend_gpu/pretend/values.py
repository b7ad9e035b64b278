"""Gives CuPy's own kernels their values. CuPy checks the call, allocates and launches; then NumPy's result is queued.

NVRTC would take half a second for each of those kernels, so it builds them only if PRETEND_COMPILE is set.
"""

import importlib
import os
import threading
from functools import wraps

import numpy as np

from pretend import gpu

_RENAMED = {"copy": np.asarray, "fill": np.asarray, "sum_with_dtype": np.sum, "prod_with_dtype": np.prod}
_inside = threading.local()
cupy = None


def install(module):
    global cupy
    cupy = module
    # CUB has a CUDA runtime of its own linked in.
    cupy._core._accelerator.set_routine_accelerators([])
    cupy._core._accelerator.set_reduction_accelerators([])
    if not os.environ.get("PRETEND_COMPILE"):
        cupy.cuda.compiler._compile_module_with_cache = _empty_module
    # CuPy's kernels offer their arguments these two hooks, for its distributed arrays.
    cupy.ndarray.__cupy_override_elementwise_kernel__ = _hook(_elementwise)
    cupy.ndarray.__cupy_override_reduction_kernel__ = _hook(_reduction)
    cupy.ndarray.__getitem__ = _indexing(cupy.ndarray.__getitem__)
    for name in ("dot", "__matmul__", "take"):
        setattr(cupy.ndarray, name, _computed(getattr(cupy.ndarray, name), getattr(np.ndarray, name)))
    cupy.random.default_rng = _Generator
    # Imported by this way, it does not look for the real library first.
    importlib.import_module("cupy_backends.cuda.libs.cublas")


def _empty_module(*args, **kwargs):
    module = cupy.cuda.function.Module()
    module.load(b"\x7fELF")
    return module


def _hook(function):
    """It is absent while the real kernel runs, which would else call it again."""

    def get(array):
        if getattr(_inside, "kernel", False):
            raise AttributeError
        return function.__get__(array)

    return property(get)


def _really(function, *args, **kwargs):
    was_inside = getattr(_inside, "kernel", False)
    _inside.kernel = True
    try:
        return function(*args, **kwargs)
    finally:
        _inside.kernel = was_inside


def _on_host(value):
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    return (
        gpu.view(value.data.ptr, value.shape, value.dtype, value.strides) if isinstance(value, cupy.ndarray) else value
    )


def _queue_values(result, function, *inputs):
    target, inputs = _on_host(result), _on_host(inputs)

    def compute():
        with np.errstate(all="ignore"):
            np.copyto(target, function(*inputs), casting="unsafe")

    gpu.later(cupy.cuda.get_current_stream().ptr, compute)
    return result


def _numpy_function(kernel):
    name = kernel.name.removeprefix("cupy_")
    if not (function := _RENAMED.get(name) or getattr(np, name, None)):
        raise NotImplementedError(f"the pretend GPU has no values for {kernel.name}: add it to {__file__}")
    return function


def _elementwise(array, kernel, *args, **kwargs):
    result = _really(kernel, *args, **kwargs)
    return _queue_values(result, _numpy_function(kernel), *args[: kernel.nin])


def _reduction(array, kernel, axis, dtype, out, keepdims):
    result, reduce = _really(kernel, array, axis, dtype, out, keepdims), _numpy_function(kernel)
    options = {"dtype": dtype} if dtype else {}
    return _queue_values(result, lambda values: reduce(values, axis=axis, keepdims=keepdims, **options), array)


def _computed(method, numpy_method):
    @wraps(numpy_method)
    def compute(*args):
        return _queue_values(_really(method, *args), numpy_method, *args)

    return compute


def _indexing(real):
    def getitem(array, index):
        parts = [part for part in (index if isinstance(index, tuple) else [index]) if isinstance(part, cupy.ndarray)]
        if any(part.dtype == bool for part in parts):  # the values decide the size, so CuPy too waits for them
            cupy.cuda.get_current_stream().synchronize()
            return cupy.asarray(_on_host(array)[_on_host(index)])
        if parts:
            return _queue_values(_really(real, array, index), np.ndarray.__getitem__, array, index)
        return real(array, index)

    return getitem


class _Generator:
    """CuPy's launches through a CUDA runtime of its own, which finds no driver, so it leaves its arrays unwritten."""

    def __init__(self, seed):
        self._real, self._numpy = cupy.random.Generator(cupy.random.XORWOW(seed)), np.random.default_rng(seed)

    def standard_normal(self, size, dtype):
        values = self._numpy.standard_normal(size, dtype)
        return _queue_values(self._real.standard_normal(size, dtype=dtype), lambda: values)
