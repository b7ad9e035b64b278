"""Has the driver encode a tensor map. It is called through ctypes: cuda-bindings does not align the map enough."""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from cubejit.cuda import driver
from cubejit.dtypes import dtype_name
from cubejit.errors import Unsupported
from cubejit.tensor_map import PREFETCHES, SWIZZLES, TensorMap, Tiles

_MAP_BYTES = 128
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # by size: a copy does not look at the values
_FLOAT_TYPES = {"f16": 6, "f32": 7, "f64": 8, "bf16": 9}  # unless it fills with NaN
_TFLOAT32 = 11  # or rounds
_NO_INTERLEAVE = 0
# Drivers up to this one set a bit wrongly for small tensors. CUTLASS and Triton clear it too.
_LAST_FAULTY_DRIVER, _SMALL_BYTES, _FAULTY_BIT = 13010, 128 << 10, 1 << 21


def encoder(map: TensorMap, gpu: int) -> Callable[[int], array]:
    """What encodes this map for the array at an address. It remembers the latest, since allocators reuse them."""
    return _encoder(map.tiles, map.byte_strides, data_type(map), gpu)


def data_type(map: TensorMap) -> int:
    """Its CUtensorMapDataType."""
    if map.tiles.tf32:
        return _TFLOAT32
    return _FLOAT_TYPES[dtype_name(map.dtype)] if map.tiles.nan_fill else _UNSIGNED_TYPES[map.itemsize]


@lru_cache(maxsize=1024)
def _encoder(tiles: Tiles, strides: tuple[int, ...], type: int, gpu: int) -> Callable[[int], array]:
    shape, box, steps, window = tiles.shape or (), tiles.box, tiles.steps or (), tiles.window
    layout = [_innermost_first(ctypes.c_uint64, sizes) for sizes in (shape, strides[:-1])]
    if window:
        function = _library().cuTensorMapEncodeIm2col
        layout += [*(_innermost_first(ctypes.c_int, corner) for corner in window), *reversed(box)]
    else:
        function = _library().cuTensorMapEncodeTiled
        layout.append(_innermost_first(ctypes.c_uint32, [side * step for side, step in zip(box, steps, strict=True)]))
    layout.append(_innermost_first(ctypes.c_uint32, steps))
    layout += [_NO_INTERLEAVE, SWIZZLES.index(tiles.swizzle), PREFETCHES.index(tiles.prefetch), int(tiles.nan_fill)]
    span = strides[-1] + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    is_faulty = span < _SMALL_BYTES and driver.check(driver.api().cuDriverGetVersion()) <= _LAST_FAULTY_DRIVER

    @lru_cache(maxsize=256)
    def encode(address: int) -> array:
        room = array("Q", bytes(2 * _MAP_BYTES))
        skip = -room.buffer_info()[0] % _MAP_BYTES
        with driver.using(gpu):
            aligned = ctypes.c_void_p(room.buffer_info()[0] + skip)
            if status := function(aligned, type, len(shape), ctypes.c_void_p(address), *layout):
                raise Unsupported(f"the driver refused a tensor map of {shape} in tiles of {box} (error {status})")
        words = room[skip // 8 : (skip + _MAP_BYTES) // 8]
        if is_faulty:
            words[1] &= ~_FAULTY_BIT
        return words

    return encode


def _innermost_first(type: Any, sizes: Sequence[int]) -> Any:
    return (type * max(len(sizes), 1))(*reversed(sizes))


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
