"""CuPy. It can view memory as a minifloat, but has no kernel for one, not even a copy: so those move as bytes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from cubefarm.backends.arrays.base import (
    GUARD_BYTES,
    POISON,
    GpuLibrary,
    GuardBands,
    Place,
    addresses,
    is_minifloat,
    is_narrow_float,
)
from cubefarm.calls.layout import ArraySpec
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import dtype_name, numpy_dtype


class CupyLibrary(GpuLibrary):
    """Arrays on an NVIDIA GPU, guarded by an allocator on top of CuPy's pool."""

    name = "cupy"
    array_class = cupy.ndarray
    plain_classes = (cupy.ndarray,)
    alignment = 256

    def signature_reader(self, kind: type) -> Callable[[Array], tuple]:
        return lambda array: (kind, array.data.device_id, array.shape, array.strides, array.dtype)

    def place(self, array: Array) -> Place:
        return Place("cuda", array.data.device_id)

    def empty(self, count: int, dtype: str, kind: str) -> Array:
        if is_minifloat(dtype):
            return cupy.empty(count, np.uint8).view(numpy_dtype(dtype))
        return cupy.empty(count, numpy_dtype(dtype))

    def from_host(self, values: np.ndarray, dtype: str, kind: str) -> Array:
        converted = values.astype(numpy_dtype(dtype), copy=False)
        return cupy.asarray(converted.view(np.uint8)).view(converted.dtype)

    def normal(self, count: int, dtype: str, kind: str, seed: int) -> Array | None:
        if is_minifloat(dtype):
            return None
        drawn = cupy.random.default_rng(seed).standard_normal(count, dtype=np.float64 if dtype == "f64" else np.float32)
        return drawn.astype(numpy_dtype(dtype), copy=False)

    def laid_out(self, flat: Array, spec: ArraySpec) -> Array:
        first = flat.data + -spec.extent().start * spec.itemsize
        strides = [stride * spec.itemsize for stride in spec.strides]
        if is_minifloat(spec.dtype):
            return cupy.ndarray(spec.shape, np.uint8, first, strides).view(numpy_dtype(spec.dtype))
        return cupy.ndarray(spec.shape, numpy_dtype(spec.dtype), first, strides)

    def adopt(self, array: Array) -> Array:
        return cupy.from_dlpack(array)

    def span(self, array: Array) -> Array:
        if not (where := addresses(array.data.ptr, self.spec(array))):
            return cupy.empty(0, np.uint8)
        memory = cupy.cuda.UnownedMemory(where.start, len(where), array, array.data.device_id)
        return cupy.ndarray(len(where), np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    def copy(self, array: Array) -> Array:
        return _like(array, _movable(array).copy())

    def assign(self, array: Array, source: Array) -> None:
        _movable(array)[...] = _movable(source)

    def flattened(self, array: Array) -> Array:
        return _like(array, _movable(array).reshape(-1))

    def numbers(self, array: Array) -> Array:
        return arrays.converted(array, "f32") if is_narrow_float(dtype_name(array.dtype)) else array

    def to_host(self, array: Array) -> np.ndarray:
        return self.numbers(array).get()

    def guarding(self, bands: GuardBands, on_host: bool) -> AbstractContextManager:
        return nullcontext() if on_host else cupy.cuda.using_allocator(partial(_allocate_guarded, bands))

    def synchronize(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    @contextmanager
    def working_on(self, gpu: int, stream: int) -> Iterator[None]:
        with cupy.cuda.Device(gpu):
            is_current = cupy.cuda.get_current_stream(gpu).ptr == stream
            external = SimpleNamespace(__cuda_stream__=lambda: (0, stream))  # the protocol's version, and the handle
            with nullcontext() if is_current else cupy.cuda.Stream.from_external(external):
                yield

    def release_memory(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def event(self) -> Any:
        return cupy.cuda.Event()

    def seconds_between(self, start: Any, stop: Any) -> float:
        return cupy.cuda.get_elapsed_time(start, stop) * 1e-3

    def l2_bytes(self, gpu: int) -> int:
        return cupy.cuda.Device(gpu).attributes["L2CacheSize"]

    def clear(self, raw: Array) -> None:
        raw.data.memset_async(0, raw.size)


def _movable(array: Array) -> Array:
    return array.view(np.uint8) if is_minifloat(dtype_name(array.dtype)) else array


def _like(original: Array, moved: Array) -> Array:
    return moved if moved.dtype == original.dtype else moved.view(original.dtype)


def _allocate_guarded(bands: GuardBands, size: int) -> Any:
    pattern = bands.next_pattern()
    memory = cupy.get_default_memory_pool().malloc(size + GUARD_BYTES)
    memory.memset_async(POISON, size)
    (memory + size).memset_async(pattern, GUARD_BYTES)
    make_band = partial(cupy.ndarray, GUARD_BYTES, np.uint8, memory + size)  # it holds the pool's block
    bands.add(make_band, size, lambda make: make(), pattern)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(memory.ptr, size, make_band, memory.device_id), 0)


LIBRARY = CupyLibrary()
