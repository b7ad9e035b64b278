"""Takes arrays apart into buffers of bytes and views of them, and puts them together again, overlaps included."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from cubejit import arrays
from cubejit.arrays import Array

_ALIGNMENT = 64  # a rebuilt buffer has its first address, modulo this
_SMALL_STORAGE = 64 << 20


class View(NamedTuple):
    """An array as a part of a buffer. The offset and the strides are in bytes."""

    buffer: int
    offset: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    writable: bool


class Buffer(NamedTuple):
    """Memory that one or more arrays lie in."""

    library: str
    on_gpu: bool
    size: int
    misalignment: int
    floats_only: bool


@dataclass
class LiveBuffer:
    """The addresses that some overlapping arrays of this process cover."""

    start: int
    stop: int
    arrays: list[Array] = field(default_factory=list)

    def described(self) -> Buffer:
        first = self.arrays[0]
        on_gpu = arrays.gpu_of(first) is not None
        floats_only = all(map(_holds_floats, self.arrays))
        return Buffer(str(arrays.library(first)), on_gpu, self.stop - self.start, self.start % _ALIGNMENT, floats_only)

    def read(self, offset: int, size: int) -> np.ndarray:
        """Bytes on the host. They are a copy only if they come from a GPU."""
        first, start = self.arrays[0], self.start + offset
        if not size:
            return np.empty(0, np.uint8)
        if arrays.gpu_of(first) is None:
            interface = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (start, False)}
            return np.asarray(SimpleNamespace(owner=first, __array_interface__=interface))
        if arrays.library(first) == "cupy":
            cupy = import_module("cupy")
            memory = cupy.cuda.UnownedMemory(start, size, first, first.data.device_id)
            return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0)).get()
        torch, storage = import_module("torch"), first.untyped_storage()
        whole = torch.empty(0, dtype=torch.uint8, device=first.device).set_(storage)
        return whole[start - storage.data_ptr() :][:size].cpu().numpy()


def is_plain(value: Any) -> bool:
    """Whether it is an array that its bytes and its layout describe in full."""
    match arrays.library(value):
        case "numpy":
            return type(value) is np.ndarray and not value.dtype.hasobject
        case "torch":
            torch = import_module("torch")
            ordinary = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
            lazy = value.is_conj() or value.is_neg() or value.is_quantized or value.is_nested
            return ordinary and not lazy and (value.is_cpu or value.is_cuda)
        case library:
            return library == "cupy"


def take_apart(found: Sequence[Array]) -> tuple[list[LiveBuffer], list[View]]:
    """The buffers in order of first use, and a view for each array."""
    spans = [_span_to_keep(array) for array in found]
    homes = [(arrays.library(array), str(arrays.gpu_of(array))) for array in found]
    holder: dict[int, LiveBuffer] = {}  # by place in `found`
    latest: dict[tuple, LiveBuffer] = {}  # by library and device
    for place in sorted(range(len(found)), key=lambda place: spans[place].start):
        span, buffer = spans[place], latest.get(homes[place])
        if buffer is None or span.start >= buffer.stop:
            buffer = latest[homes[place]] = LiveBuffer(span.start, span.stop)
        buffer.stop = max(buffer.stop, span.stop)
        buffer.arrays.append(found[place])
        holder[place] = buffer
    buffers = list({id(holder[place]): holder[place] for place in range(len(found))}.values())
    numbers = {id(buffer): number for number, buffer in enumerate(buffers)}
    views = []
    for place, array in enumerate(found):
        offset = _address(array) - holder[place].start
        requires_grad = getattr(array, "requires_grad", False)
        writable = arrays.library(array) != "numpy" or array.flags.writeable
        layout = array.dtype, tuple(array.shape), _byte_strides(array)
        views.append(View(numbers[id(holder[place])], offset, *layout, requires_grad, writable))
    return buffers, views


def allocate(buffer: Buffer, content: np.ndarray, on_gpu: bool) -> Array:
    """A flat array of the buffer's library that holds these bytes."""
    room = buffer.size + _ALIGNMENT
    if buffer.library == "torch":
        torch = import_module("torch")
        memory = torch.empty(room, dtype=torch.uint8, device="cuda" if on_gpu else "cpu")
    else:
        memory = (import_module("cupy") if buffer.library == "cupy" and on_gpu else np).empty(room, np.uint8)
    flat = memory[(buffer.misalignment - arrays.pointer(memory)) % _ALIGNMENT :][: buffer.size]
    match arrays.library(flat):
        case "torch":
            flat.copy_(import_module("torch").from_numpy(content))
        case "cupy":
            flat.set(content)
        case _:
            flat[:] = content
    return flat


def viewed(flat: Array, view: View) -> Array:
    """The array that a view describes, on what `allocate` gave."""
    match arrays.library(flat):
        case "torch":
            size = view.dtype.itemsize
            first, strides = (flat.storage_offset() + view.offset) // size, [step // size for step in view.strides]
            tensor = flat.new_empty(0, dtype=view.dtype).set_(flat.untyped_storage(), first, view.shape, strides)
            return tensor.requires_grad_(view.requires_grad)
        case "cupy":
            return import_module("cupy").ndarray(view.shape, view.dtype, flat.data + view.offset, view.strides)
    array = np.ndarray(view.shape, view.dtype, flat, view.offset, view.strides)
    array.flags.writeable = view.writable
    return array


def _span_to_keep(array: Array) -> range:
    """A kernel may be given a view as a mere pointer, so a tensor's whole storage is kept unless that is vast."""
    start = stop = _address(array)
    if 0 not in array.shape:
        reaches = [(size - 1) * step for size, step in zip(array.shape, _byte_strides(array), strict=True)]
        start += sum(reach for reach in reaches if reach < 0)
        stop += sum(reach for reach in reaches if reach > 0) + array.dtype.itemsize
    if arrays.library(array) == "torch":
        storage = array.untyped_storage()
        if storage.nbytes() <= max(_SMALL_STORAGE, 4 * (stop - start)):
            return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
    return range(start, stop)


def _address(array: Array) -> int:
    if arrays.library(array) == "torch":  # data_ptr() is 0 for an empty view
        return array.untyped_storage().data_ptr() + array.storage_offset() * array.dtype.itemsize
    return arrays.pointer(array)


def _byte_strides(array: Array) -> tuple[int, ...]:
    if arrays.library(array) == "torch":
        return tuple(step * array.dtype.itemsize for step in array.stride())
    return tuple(array.strides)


def _holds_floats(array: Array) -> bool:
    return str(array.dtype).removeprefix("torch.").startswith(("float", "bfloat", "complex"))
