"""Arrays as bytes and as numbers, in NumPy on the host and in CuPy on a GPU, whatever library made them."""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from cubefarm.calls.spec import ArraySpec
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import dtype_name, numpy_dtype

_ROW_WORDS, _ROWS_AT_ONCE = 2039, 32  # half a megabyte, so that the second pass finds it in the CPU's cache


def maths_for(array: Array) -> ModuleType:
    return np if arrays.gpu_of(array) is None else import_module("cupy")


def span(array: Array) -> Array:
    """The bytes from the array's lowest element to its highest, without a copy."""
    addresses, xp = _addresses(array), maths_for(array)
    start, size = addresses.start, len(addresses)
    if not size:
        return xp.empty(0, np.uint8)
    if xp is np:
        interface = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (start, False)}
        return np.asarray(SimpleNamespace(owner=array, __array_interface__=interface))
    return xp.ndarray(size, np.uint8, xp.cuda.MemoryPointer(xp.cuda.UnownedMemory(start, size, array), 0))


def overlap(one: Array, other: Array) -> bool:
    ours, theirs = _addresses(one), _addresses(other)
    return max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


def _addresses(array: Array) -> range:
    spec = ArraySpec.of(array)
    start = arrays.pointer(array) + spec.extent().start * numpy_dtype(spec.dtype).itemsize
    return range(start, start + spec.bytes)


def laid_out(flat: Array, spec: ArraySpec) -> Array:
    """A view of a flat array that is as long as the spec's extent."""
    first = -spec.extent().start
    if arrays.library(flat) == "torch":
        return flat.as_strided(spec.shape, spec.strides, first)
    strides, offset = [stride * flat.itemsize for stride in spec.strides], first * flat.itemsize
    if arrays.library(flat) == "cupy":
        return maths_for(flat).ndarray(spec.shape, flat.dtype, flat.data + offset, strides)
    return np.ndarray(spec.shape, flat.dtype, flat, offset, strides)


def checksum(array: Array) -> bytes:
    """Changes if any byte of the span changes or moves. It spares keeping a copy of every input."""
    raw, xp = span(array), maths_for(array)
    lead = min(-arrays.pointer(raw) % 8, raw.size)
    end = raw.size - (raw.size - lead) % (8 * _ROW_WORDS)
    rows: Any = raw[lead:end].view(np.uint64).reshape(-1, _ROW_WORDS) if end > lead else ()
    step = _ROWS_AT_ONCE if xp is np else max(len(rows), 1)
    parts, columns = [raw[:lead], raw[end:]], xp.zeros(_ROW_WORDS, np.uint64)
    for start in range(0, len(rows), step):
        parts.append(rows[start : start + step].sum(axis=1))
        columns += rows[start : start + step].sum(axis=0)
    return b"".join(part.tobytes() for part in (*parts, columns))


def copied(value: Any) -> Any:
    library = arrays.library(value)
    if library == "torch":
        return value.detach().clone()
    return movable(value).copy().view(value.dtype) if _is_cupy_fp8(value) else value.copy() if library else value


def differs(array: Array, copy: Array) -> bool:
    alike = copied(array)  # in the same layout as the copy
    return not maths_for(array).array_equal(span(alike), span(copy))


def flattened(array: Array) -> Array:
    return movable(array).reshape(-1).view(array.dtype) if _is_cupy_fp8(array) else array.reshape(-1)


def movable(array: Array) -> Array:
    """A view that can be copied and assigned to."""
    return array.view(np.uint8) if _is_cupy_fp8(array) else array


def _is_cupy_fp8(value: Any) -> bool:
    """CuPy can view memory as fp8, but has no kernel for it, not even one that copies."""
    return arrays.library(value) == "cupy" and is_fp8(dtype_name(value.dtype))


def numbers(value: Any) -> Array:
    """As a NumPy or CuPy array. Floats narrower than f32 are widened, since both lack some of their arithmetic."""
    if _is_cupy_fp8(value):
        every_value = np.arange(256, dtype=np.uint8).view(value.dtype).astype(np.float32)
        return maths_for(value).asarray(every_value)[movable(value)]
    if arrays.library(value) != "torch":
        array: Any = value if arrays.library(value) else np.asarray(value)
        return array.astype(np.float32) if is_narrow_float(dtype_name(array.dtype)) else array
    tensor: Any = value
    tensor = (tensor.float() if is_narrow_float(dtype_name(tensor.dtype)) else tensor).detach().resolve_conj()
    return tensor.numpy() if tensor.is_cpu else import_module("cupy").from_dlpack(tensor)


def is_narrow_float(dtype: str) -> bool:
    return dtype in ("f16", "bf16") or is_fp8(dtype)


def is_fp8(dtype: str) -> bool:
    return dtype in ("e4m3", "e5m2")


def is_float(dtype: str) -> bool:
    return dtype[0] in "fce" or dtype == "bf16"


def synchronize(on_gpu: bool) -> None:
    if on_gpu:
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
