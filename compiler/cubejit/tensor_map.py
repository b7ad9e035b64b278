"""The host's side of a tensor map: how the copy engine (TMA) cuts an array into tiles."""

from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

from cubejit import arrays
from cubejit.errors import Unsupported

SWIZZLES = (0, 32, 64, 128)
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
    steps: tuple[int, ...]


class TensorMap:
    """An array with the shape of its tiles, as an argument. In a kernel it is a tensor that `tma_load` also takes.

    `shape` and `strides`, in elements, see the array's memory in another way. An array that the engine cannot read
    raises Unsupported.
    """

    def __init__(
        self,
        array: arrays.Array,
        box: Sequence[int],
        *,
        swizzle: int = 0,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        window: Window | None = None,
    ) -> None:
        if not arrays.library(array):
            raise TypeError(f"a tensor map takes a NumPy, CuPy or PyTorch array, not {type(array).__name__}")
        self.array, self.dtype, self.itemsize, self.window = array, array.dtype, array.itemsize, window
        self.shape = tuple(map(index, array.shape if shape is None else shape))
        self.strides = tuple(map(index, arrays.strides(array) if strides is None else strides))
        self.ndim, self.tiling = len(self.shape), Tiling(tuple(map(index, box)), swizzle, window is not None)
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
        window = Window(tuple(lower), tuple(upper), tuple(steps or [1] * len(lower)))
        return cls(array, (pixels, channels), swizzle=swizzle, window=window)

    @property
    def byte_strides(self) -> tuple[int, ...]:
        """An axis of one element may have any stride, so it gets one that the engine accepts."""
        pairs = zip(self.shape[:-1], self.strides, strict=False)
        return (*(stride * self.itemsize if size > 1 else CHUNK_BYTES for size, stride in pairs), self.itemsize)

    def _check_tiling(self) -> None:
        (box, swizzle, _), rank = self.tiling, self.ndim
        if not 1 <= rank <= 5 or len(self.strides) != rank or not (self.window or len(box) == rank):
            raise ValueError(f"a tensor map has 1 to 5 axes, each with a stride and a side: not {self.shape} by {box}")
        if min(box) < 1 or box[-1] > _MAX_SIDE or max(box) > (_MAX_PIXELS if self.window else _MAX_SIDE):
            raise ValueError(f"a tile's sides are 1 to {_MAX_SIDE}, or {_MAX_PIXELS} pixels, not {box}")
        row_bytes = box[-1] * self.itemsize
        if swizzle not in SWIZZLES or row_bytes % CHUNK_BYTES or swizzle not in (0, row_bytes):
            raise ValueError(
                f"a tile's rows are a multiple of {CHUNK_BYTES} bytes, and as long as the swizzle (32, 64 or 128) if "
                f"it has one: not {row_bytes} bytes with swizzle={swizzle}"
            )
        if self.window:
            if rank not in _CORNER_BITS or any(len(part) != rank - 2 for part in self.window):
                raise ValueError("im2col takes 3 to 5 axes, and corners and steps for all but the first and last")
            (lower, upper, steps), limit = self.window, 1 << _CORNER_BITS[rank] - 1
            if not all(-limit <= at < limit for at in lower + upper) or not all(1 <= n <= _MAX_STEP for n in steps):
                raise Unsupported(f"im2col has corners from {-limit} to {limit - 1}, and steps up to {_MAX_STEP}")

    def _check_array(self) -> None:
        if not all(1 <= size <= 1 << 32 for size in self.shape) or self.itemsize > 8:
            raise Unsupported(f"a tensor map needs sizes of 1 to 2^32 and elements of up to 8 bytes, not {self.shape}")
        is_dense = self.strides[-1] == 1 or self.shape[-1] == 1
        if not is_dense or any(not 0 <= step < 1 << 40 or step % CHUNK_BYTES for step in self.byte_strides[:-1]):
            raise Unsupported(f"a tensor map needs dense rows at multiples of 16 bytes, not strides {self.strides}")
        if arrays.pointer(self.array) % CHUNK_BYTES:
            raise Unsupported(f"a tensor map needs an array aligned to {CHUNK_BYTES} bytes")

    if TYPE_CHECKING:  # the annotation also stands for what a kernel sees

        def __getattr__(self, name: str) -> Any: ...


def array_of(tensor: Any) -> arrays.Array:
    return tensor.array if type(tensor) is TensorMap else tensor
