"""The host's side of a tensor map: how the copy engine (TMA) cuts an array into tiles."""

import math
from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

from cubejit import arrays
from cubejit.dtypes import dtype_name
from cubejit.errors import Unsupported

SWIZZLES, PREFETCHES = (0, 32, 64, 128), (0, 64, 128, 256)
CHUNK_BYTES = 16  # what the engine moves at a time, and a swizzle keeps together
_MAX_SIDE, _MAX_PIXELS, _MAX_STEP = 256, 1024, 8
_CORNER_BITS = {3: 16, 4: 8, 5: 5}


class Tiling(NamedTuple):
    """The comptime part of a map."""

    box: tuple[int, ...]
    swizzle: int
    is_im2col: bool


class Window(NamedTuple):
    """Where a convolution's filter may start, on each axis of an image."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]


class Tiles(NamedTuple):
    """A tensor map without its array. A launch that is bound to one takes a plain array for that parameter."""

    box: Sequence[int]
    swizzle: int = 0
    shape: Sequence[int] | None = None  # with `strides`, in elements, it sees the array's memory in another way
    strides: Sequence[int] | None = None
    steps: Sequence[int] | None = None  # between the indices that a tile takes, on each axis
    nan_fill: bool = False  # past the edges, in place of zeros
    prefetch: int = 128  # bytes that a miss brings into the L2 cache
    window: Window | None = None
    tf32: bool = False  # a load rounds f32 to the nearest tf32, where tensor cores would cut it short

    def of(self, array: arrays.Array) -> "TensorMap":
        return TensorMap(array, **self._asdict())


class TensorMap:
    """An array with its `Tiles`, as an argument. In a kernel it is a tensor that `tma_load` also takes.

    An array that the engine cannot read raises Unsupported.
    """

    def __init__(self, array: arrays.Array, box: Sequence[int], **options: Any) -> None:
        if not arrays.library(array):
            raise TypeError(f"a tensor map takes a NumPy, CuPy or PyTorch array, not {type(array).__name__}")
        given = Tiles(box, **options)
        shape, strides, steps = given.shape, given.strides, given.steps
        self.array, self.dtype, self.itemsize = array, array.dtype, array.itemsize
        self.follows_array = shape is None or strides is None
        self.shape = _integers(array.shape if shape is None else shape)
        self.strides = _integers(arrays.strides(array) if strides is None else strides)
        self.ndim, self.tiling = len(self.shape), Tiling(_integers(box), given.swizzle, given.window is not None)
        self.steps = (1,) * self.ndim if steps is None else _integers(steps)
        self.tiles = given._replace(box=self.tiling.box, shape=self.shape, strides=self.strides, steps=self.steps)
        self._check_tiling()
        self._check_array()

    @classmethod
    def im2col(
        cls,
        array: arrays.Array,
        pixels: int,
        channels: int,
        lower: Sequence[int],
        upper: Sequence[int],
        steps: Sequence[int] | None = None,
        swizzle: int = 0,
    ) -> "TensorMap":
        """Tiles of `pixels` x `channels` from a batch of channels-last images.

        For a convolution, on each axis: lower = -padding, upper = padding - (filter - 1) * dilation, step = stride.
        """
        window = Window(tuple(lower), tuple(upper))
        return cls(array, (pixels, channels), swizzle=swizzle, steps=(1, *steps, 1) if steps else None, window=window)

    @property
    def byte_strides(self) -> tuple[int, ...]:
        """An axis of one element may have any stride. It gets the span of the next axis, as NVIDIA's manual asks."""
        found = [self.itemsize]
        for axis in reversed(range(self.ndim - 1)):
            span = max(math.ceil(self.shape[axis + 1] * found[0] / CHUNK_BYTES), 1) * CHUNK_BYTES
            found.insert(0, self.strides[axis] * self.itemsize if self.shape[axis] > 1 else span)
        return tuple(found)

    def _check_tiling(self) -> None:
        (box, swizzle, _), rank, steps, window = self.tiling, self.ndim, self.steps, self.tiles.window
        if not 1 <= rank <= 5 or len(self.strides) != rank or not (window or len(box) == rank):
            raise ValueError(f"a tensor map has 1 to 5 axes, each with a stride and a side: not {self.shape} by {box}")
        if min(box) < 1 or box[-1] > _MAX_SIDE or max(box) > (_MAX_PIXELS if window else _MAX_SIDE):
            raise ValueError(f"a tile's sides are 1 to {_MAX_SIDE}, or {_MAX_PIXELS} pixels, not {box}")
        row_bytes = box[-1] * self.itemsize
        if swizzle not in SWIZZLES or row_bytes % CHUNK_BYTES or swizzle not in (0, row_bytes):
            raise ValueError(
                f"a tile's rows are a multiple of {CHUNK_BYTES} bytes, and as long as the swizzle (32, 64 or 128) if "
                f"it has one: not {row_bytes} bytes with swizzle={swizzle}"
            )
        if self.tiles.prefetch not in PREFETCHES:
            raise ValueError(f"a tensor map prefetches one of {PREFETCHES} bytes, not {self.tiles.prefetch}")
        if len(steps) != rank or steps[-1] != 1:
            raise ValueError(f"a tensor map of {rank} axes has a step for each, and the last is 1: not {steps}")
        if not all(1 <= step <= _MAX_STEP for step in steps):
            raise Unsupported(f"a tensor map has steps up to {_MAX_STEP}, not {steps}")
        if window:
            if rank not in _CORNER_BITS or any(len(corner) != rank - 2 for corner in window):
                raise ValueError("im2col takes 3 to 5 axes, and corners for all but the first and last")
            limit = 1 << _CORNER_BITS[rank] - 1
            if not all(-limit <= at < limit for at in window.lower + window.upper):
                raise Unsupported(f"im2col has corners from {-limit} to {limit - 1}")
        elif any(side * step > _MAX_SIDE for side, step in zip(box, steps, strict=True)):
            raise ValueError(f"a tile spans up to {_MAX_SIDE} indices of an axis, not {box} in steps of {steps}")

    def _check_array(self) -> None:
        if not all(1 <= size <= 1 << 32 for size in self.shape) or self.itemsize > 8:
            raise Unsupported(f"a tensor map needs sizes of 1 to 2^32 and elements of up to 8 bytes, not {self.shape}")
        is_dense = self.strides[-1] == 1 or self.shape[-1] == 1
        if not is_dense or any(not 0 <= step < 1 << 40 or step % CHUNK_BYTES for step in self.byte_strides[:-1]):
            raise Unsupported(f"a tensor map needs dense rows at multiples of 16 bytes, not strides {self.strides}")
        if self.tiles.nan_fill and dtype_name(self.dtype) not in ("f16", "bf16", "f32", "f64"):
            raise TypeError(f"nan_fill takes floats of 16 bits or more, not {self.dtype}")
        if self.tiles.tf32 and dtype_name(self.dtype) != "f32":
            raise TypeError(f"a tensor map with tf32=True takes f32, not {self.dtype}")
        if arrays.pointer(self.array) % CHUNK_BYTES:
            raise Unsupported(f"a tensor map needs an array aligned to {CHUNK_BYTES} bytes")

    if TYPE_CHECKING:  # the annotation also stands for what a kernel sees

        def __getattr__(self, name: str) -> Any: ...


def _integers(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(index, sizes))


def array_of(tensor: Any) -> arrays.Array:
    return tensor.array if type(tensor) is TensorMap else tensor
