"""Has the driver encode a tensor map. It is called through ctypes: cuda-bindings does not align the map enough."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from cubejit import arrays
from cubejit.cuda import driver
from cubejit.errors import Unsupported
from cubejit.tensor_map import SWIZZLES, TensorMap, Tiling, Window

_MAP_BYTES = 128
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # by size: a copy does not look at the values
_NO_INTERLEAVE, _FETCH_128_BYTES, _FILL_WITH_ZERO = 0, 2, 0
# Drivers up to this one set a bit wrongly for small tensors. CUTLASS and Triton clear it too.
_LAST_FAULTY_DRIVER, _SMALL_BYTES, _FAULTY_BIT = 13010, 128 << 10, 1 << 21


def encode(map: TensorMap, gpu: int) -> bytes:
    return _encode(arrays.pointer(map.array), map.shape, map.byte_strides, map.tiling, map.window, gpu)


@lru_cache(maxsize=4096)
def _encode(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], tiling: Tiling, window: Window | None, gpu: int
) -> bytes:
    room = ctypes.create_string_buffer(2 * _MAP_BYTES)
    words = (ctypes.c_uint64 * 16).from_buffer(room, -ctypes.addressof(room) % _MAP_BYTES)
    tensor = [_UNSIGNED_TYPES[strides[-1]], len(shape), ctypes.c_void_p(address)]
    tensor += [_innermost_first(ctypes.c_uint64, sizes) for sizes in (shape, strides[:-1])]
    if window:
        encoder = _library().cuTensorMapEncodeIm2col
        tile = [_innermost_first(ctypes.c_int, corner) for corner in (window.lower, window.upper)]
        tile += [*reversed(tiling.box), _innermost_first(ctypes.c_uint32, (1, *window.steps, 1))]
    else:
        encoder = _library().cuTensorMapEncodeTiled
        tile = [_innermost_first(ctypes.c_uint32, sizes) for sizes in (tiling.box, [1] * len(shape))]
    modes = _NO_INTERLEAVE, SWIZZLES.index(tiling.swizzle), _FETCH_128_BYTES, _FILL_WITH_ZERO
    with driver.using(gpu):
        if status := encoder(words, *tensor, *tile, *modes):
            raise Unsupported(f"the driver refused a tensor map of {shape} in tiles of {tiling.box} (error {status})")
    span = strides[-1] + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if span < _SMALL_BYTES and driver.check(driver.api().cuDriverGetVersion()) <= _LAST_FAULTY_DRIVER:
        words[1] &= ~_FAULTY_BIT
    return bytes(words)


def _innermost_first(type: Any, sizes: Sequence[int]) -> Any:
    return (type * max(len(sizes), 1))(*reversed(sizes))


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
