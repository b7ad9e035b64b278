"""One view of NumPy, CuPy and PyTorch arrays. It imports neither of the last two."""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from operator import attrgetter, mul
from typing import Any, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cubejit import openmp
from cubejit.dtypes import LONG_NAMES, MINIFLOATS, dtype_name, numpy_dtype

__all__ = [
    "Array", "allocator", "converted", "dense_strides", "empty", "gpu_of", "host_view", "host_viewer", "is_lazy",
    "library", "pointer", "resolved", "strides", "torch_is_tracing",
]  # fmt: skip

Array = Any
_ARRAY_CLASSES = {"numpy": "ndarray", "cupy": "ndarray", "torch": "Tensor"}


@cache
def library_of(kind: type) -> str | None:
    """ "numpy", "cupy" or "torch" for an array class, else None."""
    for library, name in _ARRAY_CLASSES.items():
        if library in sys.modules and issubclass(kind, getattr(sys.modules[library], name)):
            return library
    return None


def library(value: object) -> str | None:
    return library_of(type(value))  # type: ignore[arg-type]


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Row-major, in elements."""
    return tuple(accumulate((max(size, 1) for size in reversed(shape)), mul, initial=1))[-2::-1]


def strides(array: Array) -> tuple[int, ...]:
    """Strides in elements."""
    if library(array) == "torch":
        return array.stride()
    size = array.itemsize
    if any(stride % size for stride in array.strides):
        raise TypeError(f"strides {array.strides} are not whole elements of {size} bytes; copy the array first")
    return tuple([stride // size for stride in array.strides])


def pointer(array: Array) -> int:
    return pointer_of(type(array))(array)  # type: ignore[arg-type]


@cache
def pointer_of(kind: Any) -> Callable[[Array], int]:
    """What reads the address of an array of this class."""
    if (library := library_of(kind)) == "numpy":  # .ctypes takes five times as long
        return lambda array: _address_of(array).value
    return kind.data_ptr if library == "torch" else attrgetter("data.ptr")


def host_view(array: Array) -> np.ndarray:
    """A plain NumPy array on the memory of a host array. That of a lazy view is a copy."""
    if library(array) != "torch":
        return np.asarray(array)
    openmp.use_pytorch_threads()
    if not (stand_in := _numpy_stand_in(array.dtype)):
        return resolved(array).numpy(force=True)
    return resolved(array).view(stand_in[0]).numpy().view(stand_in[1])


def host_viewer(like: Array) -> Callable[[Array], np.ndarray]:
    """A quicker `host_view`, for host tensors with the type, shape and strides of `like`, which it does not check.

    Making a view costs more than a small launch, so each thread has one, which each call points at another tensor. It
    does not keep that tensor alive, and takes no account of a lazy one.
    """
    if not like.numel():  # it has no address
        return host_view
    openmp.use_pytorch_threads()
    movable = _MovableView(tuple(like.shape), like.stride(), numpy_dtype(dtype_name(like.dtype)))

    def view(tensor: Array) -> np.ndarray:
        array, address = movable.parts
        address.value = tensor.data_ptr() or _refuse_null()
        return array

    return view


class _MovableView(threading.local):
    """`parts` is a NumPy array that owns no memory, and its address, to write to."""

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype) -> None:
        size = dtype.itemsize
        array = as_strided(np.empty(1, f"V{size}"), shape, [stride * size for stride in strides]).view(dtype)
        self.parts = array, _address_of(array)


def _address_of(array: np.ndarray) -> ctypes.c_size_t:
    """The word that holds it, which follows the object's header."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__)


def _refuse_null() -> NoReturn:
    raise TypeError("a tensor with no memory, such as one on the meta device, is not supported")


def is_lazy(value: Any) -> bool:
    """Whether it is a tensor that PyTorch conjugates or negates when it reads it, so that its memory misleads."""
    return library(value) == "torch" and (value.is_conj() or value.is_neg())


def resolved(array: Array) -> Array:
    """The array itself, or for a lazy view a copy with the same strides whose memory holds its values."""
    if not is_lazy(array):
        return array
    shape, steps = array.shape, array.stride()
    span = 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    memory = array.as_strided([span if array.numel() else 0], [1])
    return memory.resolve_conj().resolve_neg().as_strided(shape, steps)


def torch_is_tracing() -> bool:
    """Whether PyTorch records or transforms this thread's operations now, and so would miss what a kernel does."""
    torch = sys.modules.get("torch")
    return torch is not None and (
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._ops._len_torch_dispatch_stack_pre_dispatch() > 0
    )


@cache
def _numpy_stand_in(dtype: Any) -> tuple[Any, np.dtype] | None:
    """PyTorch hands over only NumPy's own types. For another: the integers that carry its bits, and NumPy's name."""
    if hasattr(np, LONG_NAMES[name := dtype_name(dtype)]):
        return None
    return getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"), numpy_dtype(name)


def gpu_of(array: Array) -> int | None:
    """The ordinal of the GPU that holds the array; None for the host."""
    match library(array):
        case "cupy":
            return array.data.device_id
        case "torch" if not array.is_cpu:
            if not array.is_cuda:
                raise TypeError(f"tensors on {array.device} are not supported; use the CPU or CUDA")
            return array.get_device()
    return None


def empty(shape: Sequence[int], dtype: str, like: Array) -> Array:
    """An uninitialised dense array from the library, allocator and device of `like`."""
    if library(like) == "torch":
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], LONG_NAMES[dtype]))
    return allocator(shape, dtype, like)()


def allocator(shape: Sequence[int], dtype: str, like: Array) -> Callable[[], Array]:
    """`empty`, to call many times. It does not keep `like` alive."""
    match library(like):
        case "torch":
            torch = sys.modules["torch"]
            model = torch.empty(0, dtype=getattr(torch, LONG_NAMES[dtype]), device=like.device)
            # PyTorch parses separate sizes faster than a tuple.
            return partial(model.new_empty, *shape) if shape else partial(model.new_empty, ())
        case "cupy":
            return partial(_cupy_empty, like.device, shape, numpy_dtype(dtype), dtype in MINIFLOATS)
    return partial(np.empty, shape, numpy_dtype(dtype))


def _cupy_empty(device: Any, shape: Sequence[int], dtype: np.dtype, is_minifloat: bool) -> Array:
    """CuPy can only view memory as a minifloat."""
    with device:
        new = sys.modules["cupy"].ndarray
        return new(shape, np.uint8).view(dtype) if is_minifloat else new(shape, dtype)


def converted(array: Array, dtype: str) -> Array:
    """Its values in another type, by its own library. An array of that type is returned as it is."""
    if library(array) == "torch":
        return array.to(getattr(sys.modules["torch"], LONG_NAMES[dtype]))
    if library(array) == "cupy" and dtype_name(array.dtype) in MINIFLOATS and dtype not in MINIFLOATS:
        values = np.arange(256, dtype=np.uint8).view(array.dtype).astype(numpy_dtype(dtype))  # CuPy converts none
        with array.device:
            return sys.modules["cupy"].asarray(values)[array.view(np.uint8)]
    return array.astype(numpy_dtype(dtype), copy=False)


def current_stream(array: Array) -> int:
    """The handle of the stream on which the library of this GPU array queues its work."""
    return stream_getter(array)()


def stream_getter(array: Array) -> Callable[[], int]:
    """`current_stream` for all arrays of this one's library and GPU."""
    gpu = gpu_of(array)
    if library(array) == "torch":
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, gpu)
    current = sys.modules["cupy"].cuda.get_current_stream
    return lambda: current(gpu).ptr
