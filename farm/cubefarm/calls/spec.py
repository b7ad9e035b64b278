"""A call as data: the types and layouts of its arrays, its literals, and its text in the call notation."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubejit import arrays
from cubejit.arrays import dense_strides
from cubejit.dtypes import dtype_name, numpy_dtype

LITERALS = (type(None), bool, int, float, complex, str, bytes, type(...))
Shape = tuple[int, ...]


def equal_sizes(shapes: Iterable[Shape]) -> tuple[int, ...]:
    """For each axis of each shape, the first that has its size."""
    sizes = [size for shape in shapes for size in shape]
    return tuple(map(sizes.index, sizes))


def _swapped(sizes: Shape) -> Shape:
    return (*sizes[:-2], *sizes[:-3:-1])


@dataclass(frozen=True)
class ArraySpec:
    dtype: str
    shape: Shape
    strides: Shape  # in elements

    @classmethod
    def dense(cls, dtype: str, shape: Shape) -> "ArraySpec":
        return cls(dtype, shape, dense_strides(shape))

    @classmethod
    def of(cls, array: Any) -> "ArraySpec":
        return cls(dtype_name(array.dtype), tuple(array.shape), arrays.strides(array))

    def transposed(self) -> "ArraySpec":
        return ArraySpec(self.dtype, _swapped(self.shape), _swapped(self.strides))

    def usual_layouts(self, shape: Shape) -> tuple["ArraySpec", "ArraySpec"]:
        """Arrays of this type and that shape: dense, and transposed."""
        return self.dense(self.dtype, shape), self.dense(self.dtype, _swapped(shape)).transposed()

    def normalised(self) -> "ArraySpec":
        """The stride of an axis of size 1 addresses nothing, and libraries leave anything there."""
        for layout in self.usual_layouts(self.shape):
            triples = zip(self.shape, self.strides, layout.strides, strict=True)
            if 0 in self.shape or all(size == 1 or ours == usual for size, ours, usual in triples):
                return layout
        return self

    def extent(self) -> range:
        """The offsets from the lowest element to the highest."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return (
            range(0) if 0 in self.shape else range(sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + 1)
        )

    @property
    def bytes(self) -> int:
        extent = self.extent()
        return (extent.stop - extent.start) * numpy_dtype(self.dtype).itemsize

    def __repr__(self) -> str:
        dense, transposed = self.usual_layouts(self.shape)
        if self != dense and self == transposed:
            return f"{self.transposed()}.T"
        layout = "" if self == dense else f".strides({', '.join(map(str, self.strides))})"
        return f"{self.dtype}[{', '.join(map(str, self.shape)) or '()'}]{layout}"


@dataclass(frozen=True)
class DTypeSpec:
    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ScalarSpec:
    """A NumPy scalar."""

    dtype: str
    value: Any

    def __repr__(self) -> str:
        return f"{self.dtype}({text_of(self.value)})"


@dataclass(frozen=True)
class Call:
    op: str  # the module and the attribute that holds the set
    args: tuple
    kwargs: dict[str, Any]

    def map(self, change: Callable[[Any], Any]) -> "Call":
        return Call(self.op, map_leaves(change, self.args), map_leaves(change, self.kwargs))

    def arrays(self) -> list[ArraySpec]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, ArraySpec)]

    def __str__(self) -> str:
        return f"{self.op}({_arguments_text(self.args, self.kwargs)})"


def op_in(call: str) -> str:
    return call.partition("(")[0]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)(map_leaves(change, item) for item in tree)
    if type(tree) is dict:
        return {name: map_leaves(change, item) for name, item in tree.items()}
    return change(tree)


def leaves(tree: Any) -> list:
    found: list = []
    map_leaves(found.append, tree)
    return found


def is_dtype(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.generic)
    return isinstance(value, np.dtype) or ("torch" in sys.modules and isinstance(value, sys.modules["torch"].dtype))


def describe(args: tuple, kwargs: dict[str, Any]) -> str:
    """Real arguments in the notation, the same for calls that are the same. TypeError if it cannot name one."""
    return _arguments_text(map_leaves(_spec_of, args), map_leaves(_spec_of, dict(sorted(kwargs.items()))))


def text_of(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if type(value) is complex:
        return repr(complex(value.real + 0.0, value.imag + 0.0))  # the sign of a zero part would not read back
    if type(value) is list:
        return f"[{', '.join(map(text_of, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(text_of, value))}{',' if len(value) == 1 else ''})"
    if type(value) is dict:
        return "{" + ", ".join(f"{text_of(_spec_of(name))}: {text_of(item)}" for name, item in value.items()) + "}"
    if type(value) is set:
        return "{" + ", ".join(sorted(text_of(_spec_of(item)) for item in value)) + "}"
    if type(value) in (str, bytes) and not set(text := repr(value)) & {'"', "\\"}:
        return text.replace("'", '"')
    return "..." if value is ... else repr(value)


def _spec_of(value: Any) -> Any:
    if type(value) in LITERALS or (type(value) is set and value):
        return value
    if type(value) is tuple:
        return map_leaves(_spec_of, value)
    if arrays.library(value):
        return ArraySpec.of(value).normalised()
    if is_dtype(value):
        return DTypeSpec(dtype_name(value))
    if isinstance(value, np.generic):
        return ScalarSpec(dtype_name(value.dtype), value.item())
    raise TypeError(f"the call notation has no way to write a {type(value).__qualname__}")


def _arguments_text(args: tuple, kwargs: dict[str, Any]) -> str:
    return ", ".join([*map(text_of, args), *(f"{name}={text_of(value)}" for name, value in kwargs.items())])
