"""A kernel after code generation: its program, and what a launcher must know of it."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cubejit import arrays
from cubejit.errors import Unsupported
from cubejit.ir.types import Type
from cubejit.program import Program
from cubejit.target import Dim3
from cubejit.tensor_map import TensorMap


class TensorUse(NamedTuple):
    name: str  # of the parameter
    type: Type
    is_written: bool
    layout_is_read: bool
    alignment: int
    line_width: int  # of its widest view


class Specialization(NamedTuple):
    name: str
    program: Program
    units: Dim3
    shared_bytes: int
    tensors: tuple[TensorUse, ...]

    def check_array(self, tensor: TensorUse, address: int, shape: Sequence[int], strides: Sequence[int]) -> None:
        if address % tensor.alignment:
            raise Unsupported(f"{self.name} needs `{tensor.name}` aligned to {tensor.alignment} bytes")
        if (width := tensor.line_width) > 1 and 0 not in shape:
            pitches = [stride for size, stride in zip(shape[:-1], strides, strict=False) if size > 1]
            if strides[-1] != 1 or any(each % width for each in (shape[-1], *pitches)):
                raise Unsupported(f"{self.name} needs the rows of `{tensor.name}` dense, and in whole lines of {width}")

    def host_view(self, tensor: TensorUse, array: arrays.Array) -> np.ndarray:
        """A NumPy array on the same memory, if the kernel can take it."""
        if tensor.is_written and arrays.is_lazy(array):
            raise TypeError(f"{self.name} writes to `{tensor.name}`, but that is a lazily conjugated or negated view")
        view = arrays.host_view(array)
        if tensor.is_written and not view.flags.writeable:
            raise ValueError(f"{self.name} writes to `{tensor.name}`, but that array is read-only")
        if any(stride % view.itemsize for size, stride in zip(view.shape, view.strides, strict=True) if size > 1):
            raise Unsupported(f"{self.name} needs the strides of `{tensor.name}` in whole elements")
        self.check_array(tensor, view.ctypes.data, view.shape, [stride // view.itemsize for stride in view.strides])
        return view

    def arguments(self, scalars: bytes, addresses: Sequence[int], tensors: Sequence[Any]) -> bytes:
        """The generated `Arguments`, for a GPU or the simulator."""
        words = []
        for tensor, address, given in zip(self.tensors, addresses, tensors, strict=True):
            shape = strides = tuple[int, ...]()
            if tensor.layout_is_read:
                shape, strides = given.shape, given.strides if isinstance(given, TensorMap) else arrays.strides(given)
            self.check_array(tensor, address, shape, strides)
            words += [address, *shape, *strides]
        return scalars + struct.pack(f"{len(words)}q", *words)
