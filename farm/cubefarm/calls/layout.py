"""An array without its values: its type, its shape and where its elements lie."""

from dataclasses import dataclass
from functools import lru_cache

from cubejit import arrays
from cubejit.dtypes import numpy_dtype

Shape = tuple[int, ...]

dense_strides = lru_cache(maxsize=256)(arrays.dense_strides)  # a call's first look-up asks several times


def _swapped(sizes: Shape) -> Shape:
    return (*sizes[:-2], *sizes[:-3:-1])


@dataclass(frozen=True)
class ArraySpec:
    """What the call notation writes as f32[8, 64].T."""

    dtype: str
    shape: Shape
    strides: Shape  # in elements

    @classmethod
    def dense(cls, dtype: str, shape: Shape) -> "ArraySpec":
        return cls(dtype, shape, dense_strides(shape))

    def transposed(self) -> "ArraySpec":
        return ArraySpec(self.dtype, _swapped(self.shape), _swapped(self.strides))

    def normalised(self) -> "ArraySpec":
        """The stride of an axis of size 1 addresses nothing, and libraries leave anything there."""
        if self.strides == dense_strides(self.shape):
            return self
        for layout in self.dense_and_transposed():
            triples = zip(self.shape, self.strides, layout.strides, strict=True)
            if 0 in self.shape or all(size == 1 or ours == usual for size, ours, usual in triples):
                return layout
        return self

    @property
    def layout(self) -> str:
        """Empty for a dense array. Else its axes in memory order, marked to reverse (-), skip (+) or repeat (*)."""
        if 0 in self.shape or self.strides == dense_strides(self.shape):
            return ""
        axes = [axis for axis in self._memory_order() if self.shape[axis] > 1]
        marked = []
        filled = 1
        for axis in axes:
            stride = self.strides[axis]
            direction = "-" if stride < 0 else ""
            if stride == 0:
                marked.append(f"{axis}*")
            else:
                marked.append(f"{axis}{direction}" if abs(stride) == filled else f"{axis}{direction}+")
                filled = abs(stride) * self.shape[axis]
        is_dense = marked == [str(axis) for axis in sorted(axes, reverse=True)]
        return "" if is_dense else " ".join(marked)

    def resized(self, shape: Shape) -> "ArraySpec":
        """An array of another shape in the same layout. A padded stride stays for as long as it leaves padding."""
        strides = list(self.strides)
        old_filled = new_filled = 1
        for axis in self._memory_order():
            if not (old := abs(self.strides[axis])):
                continue
            padding = old - old_filled
            new = old if padding > 0 and old > new_filled else max(new_filled + padding, 1)
            strides[axis] = new if self.strides[axis] > 0 else -new
            old_filled = old * max(self.shape[axis], 1)
            new_filled = new * max(shape[axis], 1)
        return ArraySpec(self.dtype, shape, tuple(strides))

    def extent(self) -> range:
        """The offsets from the lowest element to the highest."""
        if 0 in self.shape:
            return range(0)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return range(sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1)

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    @property
    def bytes(self) -> int:
        extent = self.extent()
        return (extent.stop - extent.start) * self.itemsize

    def _memory_order(self) -> list[int]:
        """The axes from the innermost out. Of two with one stride, one of size 1 is the inner."""
        axes = reversed(range(len(self.shape)))
        return sorted(axes, key=lambda axis: (abs(self.strides[axis]), self.shape[axis] > 1))

    def dense_and_transposed(self) -> tuple["ArraySpec", "ArraySpec"]:
        return self.dense(self.dtype, self.shape), self.dense(self.dtype, _swapped(self.shape)).transposed()

    def __repr__(self) -> str:
        if self.strides == dense_strides(self.shape):
            return f"{self.dtype}[{', '.join(map(str, self.shape)) or '()'}]"
        dense, transposed = self.dense_and_transposed()
        if self == transposed:
            return f"{self.transposed()}.T"
        return f"{dense}.strides({', '.join(map(str, self.strides))})"
