"""PyTorch, on the host and on a GPU."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch

from cubefarm.backends.arrays import torch_signature
from cubefarm.backends.arrays.base import (
    GUARD_BYTES,
    POISON,
    GpuLibrary,
    GuardBands,
    Place,
    Setting,
    addresses,
    is_narrow_float,
)
from cubefarm.backends.arrays.numpy_arrays import bytes_at
from cubefarm.calls.layout import ArraySpec
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import LONG_NAMES, dtype_name

_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "full", "full_like", "new_full", "clone"}
_SMALL_STORAGE_BYTES = 64 << 20
_SIGNED = {torch.uint16: torch.int32, torch.uint32: torch.int64}  # PyTorch has hardly any arithmetic on these


class TorchLibrary(GpuLibrary):
    """Tensors are made, guarded, compared and timed with PyTorch alone, so they need no other GPU library."""

    name = "torch"
    array_class = torch.Tensor
    plain_classes = (torch.Tensor, torch.nn.Parameter)
    alignment = 64

    def signature_reader(self, kind: type) -> Callable[[Array], tuple]:
        return torch_signature.quick_reader() if kind in self.plain_classes else torch_signature.read

    def spec(self, array: Array) -> ArraySpec:
        if array.layout is not torch.strided or array.is_nested or array.is_quantized:
            raise TypeError("it has no plain strides")
        if not all(type(size) is int for size in array.shape):
            raise TypeError("its sizes are being traced")
        return ArraySpec(dtype_name(array.dtype), tuple(array.shape), array.stride())

    def place(self, array: Array) -> Place:
        return Place("cuda", array.get_device()) if array.is_cuda else Place()

    def obstacle(self, array: Array) -> str | None:
        if arrays.torch_is_tracing():
            return "PyTorch is tracing or transforming the call"
        if array.requires_grad and torch.is_grad_enabled():
            return "a tensor needs a gradient"
        if arrays.is_lazy(array):
            return "a tensor is a conjugate or negative view"
        if not (array.is_cpu or array.is_cuda):
            return f"a tensor is on {array.device}"
        if torch.is_autocast_enabled(array.device.type):
            return "autocast is on"
        return None

    def dtype(self, name: str) -> Any:
        return getattr(torch, LONG_NAMES[name])

    def empty(self, count: int, dtype: str, kind: str) -> Array:
        return torch.empty(count, dtype=self.dtype(dtype), device="cuda" if kind == "cuda" else "cpu")

    def from_host(self, values: np.ndarray, dtype: str, kind: str) -> Array:
        return self.empty(len(values), dtype, kind).copy_(torch.from_numpy(values))

    def normal(self, count: int, dtype: str, kind: str, seed: int) -> Array | None:
        if kind != "cuda":
            return None
        generator = torch.Generator("cuda").manual_seed(seed)
        drawn = self.empty(count, "f64" if dtype == "f64" else "f32", kind).normal_(generator=generator)
        return self.empty(count, dtype, kind).copy_(drawn)

    def laid_out(self, flat: Array, spec: ArraySpec) -> Array:
        typed = flat.view(self.dtype(spec.dtype))
        return typed.as_strided(spec.shape, spec.strides, typed.storage_offset() - spec.extent().start)

    def adopt(self, array: Array) -> Array:
        if isinstance(array, np.ndarray) and is_narrow_float(dtype := dtype_name(array.dtype)):
            return torch.from_numpy(array.view(f"i{array.itemsize}")).view(self.dtype(dtype))
        return torch.from_dlpack(array)

    def span(self, array: Array) -> Array:
        where = addresses(array.data_ptr(), self.spec(array))
        if array.is_cpu:
            return bytes_at(where, array)
        storage = array.untyped_storage()
        start = where.start - storage.data_ptr() if where else 0
        return _bytes_of(storage)[start : start + len(where)]

    def reach(self, array: Array) -> Array:
        storage = array.untyped_storage()
        is_pool = storage.nbytes() > max(_SMALL_STORAGE_BYTES, 4 * self.spec(array).bytes)
        return self.span(array if is_pool else _bytes_of(storage))

    def copy(self, array: Array) -> Array:
        return array.detach().clone()

    def assign(self, array: Array, source: Array) -> None:
        array.detach().copy_(source)

    def mark_written(self, array: Array) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def numbers(self, array: Array) -> Array:
        tensor = array.detach().resolve_conj().resolve_neg()
        if is_narrow_float(dtype_name(tensor.dtype)):
            tensor = tensor.float()
        if tensor.is_cpu:
            return tensor.numpy()
        if tensor.dtype is torch.uint64:
            return tensor.cpu().numpy()
        return tensor.to(_SIGNED.get(tensor.dtype, tensor.dtype))

    def to_host(self, array: Array) -> np.ndarray:
        return self.numbers(array.cpu())

    def guarding(self, bands: GuardBands, on_host: bool) -> AbstractContextManager:
        return _Guarding(bands)

    def settings(self) -> list[Setting]:
        found = [
            _generator("PyTorch's random generator", torch.get_rng_state, torch.set_rng_state),
            Setting("PyTorch's default type", torch.get_default_dtype, torch.set_default_dtype),
            Setting("PyTorch's number of threads", torch.get_num_threads, torch.set_num_threads),
            Setting("PyTorch's gradient mode", torch.is_grad_enabled, torch.set_grad_enabled),
        ]
        if torch.cuda.is_initialized():
            found.append(
                _generator("PyTorch's generator on the GPU", torch.cuda.get_rng_state, torch.cuda.set_rng_state)
            )
        return found

    def is_dense(self, array: Array) -> bool:
        return array.layout is not torch.strided or array.is_contiguous()

    def dense_copy(self, array: Array) -> Array:
        return array.contiguous()

    def warm_up(self, run: Callable[[], object]) -> None:
        if "torch._dynamo" in sys.modules:  # torch.compile compiles again once the guards are off
            run()

    def synchronize(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    @contextmanager
    def working_on(self, gpu: int, stream: int) -> Iterator[None]:
        if not torch.cuda.is_initialized():
            yield
            return
        with torch.cuda.device(gpu), torch.cuda.stream(_stream_with_handle(stream, gpu)):
            yield

    def release_memory(self) -> None:
        torch.cuda.empty_cache()  # it does nothing before the first use of a GPU

    def event(self) -> Any:
        return torch.cuda.Event(enable_timing=True)

    def seconds_between(self, start: Any, stop: Any) -> float:
        return start.elapsed_time(stop) * 1e-3

    def l2_bytes(self, gpu: int) -> int:
        return torch.cuda.get_device_properties(gpu).L2_cache_size

    def clear(self, raw: Array) -> None:
        raw.zero_()


class _Guarding(torch.overrides.TorchFunctionMode):
    """Enlarges the storage of each new tensor by a guard band."""

    def __init__(self, bands: GuardBands) -> None:
        super().__init__()
        self._bands = bands

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if (name in _EMPTY or name in _FILLED) and not torch.compiler.is_compiling():
            plain = type(made) is torch.Tensor and made.layout is torch.strided and (made.is_cpu or made.is_cuda)
            if plain and made.numel() and made.untyped_storage().resizable() and "out" not in (kwargs or {}):
                self._guard(made.untyped_storage(), poison=name in _EMPTY)
        return made

    def _guard(self, storage: Any, poison: bool) -> None:
        size, pattern = storage.nbytes(), self._bands.next_pattern()
        storage.resize_(size + GUARD_BYTES)
        raw = LIBRARY.span(_bytes_of(storage))
        raw[size:] = pattern
        if poison:
            raw[:size] = POISON

        def band_of(kept: Any) -> Array | None:
            return _bytes_of(kept)[size:] if kept.nbytes() == size + GUARD_BYTES else None  # else it was resized

        self._bands.add(storage, size, band_of, pattern)


def _stream_with_handle(handle: int, gpu: int) -> Any:
    """PyTorch's own where it has one: some versions take an external handle of 0 as a request for a new stream."""
    for stream in (torch.cuda.current_stream(gpu), torch.cuda.default_stream(gpu)):
        if stream.cuda_stream == handle:
            return stream
    return torch.cuda.ExternalStream(handle, gpu)


def _bytes_of(storage: Any) -> Array:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _generator(name: str, get: Callable[[], Any], set: Callable[[Any], None]) -> Setting:
    return Setting(
        name, lambda: get().numpy().tobytes(), lambda state: set(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    )


LIBRARY = TorchLibrary()
