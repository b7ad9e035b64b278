"""NumPy."""

import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace

import numpy as np

from cubefarm.backends.arrays.base import ArrayLibrary, GuardBands, Setting, addresses, is_narrow_float
from cubefarm.calls.layout import ArraySpec
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import dtype_name, numpy_dtype


class NumpyLibrary(ArrayLibrary):
    """Arrays on the host, guarded by an allocator that NumPy lets us install."""

    name = "numpy"
    array_class = np.ndarray
    plain_classes = (np.ndarray, np.memmap)
    alignment = 16

    def signature_reader(self, kind: type) -> Callable[[Array], tuple]:
        return lambda array: (kind, array.shape, array.strides, array.dtype)

    def obstacle(self, array: Array) -> str | None:
        return None if array.flags.aligned else "an array's elements are not aligned to their own size"

    def is_read_only(self, array: Array) -> bool:
        return not array.flags.writeable

    def empty(self, count: int, dtype: str, kind: str) -> Array:
        return np.empty(count, numpy_dtype(dtype))

    def from_host(self, values: np.ndarray, dtype: str, kind: str) -> Array:
        return values.astype(numpy_dtype(dtype), copy=False)

    def laid_out(self, flat: Array, spec: ArraySpec) -> Array:
        strides = [stride * spec.itemsize for stride in spec.strides]
        return np.ndarray(spec.shape, numpy_dtype(spec.dtype), flat, -spec.extent().start * spec.itemsize, strides)

    def adopt(self, array: Array) -> Array:
        return arrays.host_view(array)

    def span(self, array: Array) -> Array:
        return bytes_at(addresses(arrays.pointer(array), self.spec(array)), array)

    def numbers(self, array: Array) -> Array:
        return array.astype(np.float32) if is_narrow_float(dtype_name(array.dtype)) else array

    def to_host(self, array: Array) -> np.ndarray:
        return self.numbers(array)

    def guarding(self, bands: GuardBands, on_host: bool) -> AbstractContextManager:
        """The allocator keeps its own list of bands. It needs a C++ compiler, which a GPU's machine may lack."""
        from cubefarm.backends.arrays import allocators

        return allocators.numpy_allocator(guarding=True) if on_host else nullcontext()

    def settings(self) -> list[Setting]:
        found = [Setting("NumPy's handling of errors", np.geterr, lambda modes: np.seterr(**modes))]
        if random := sys.modules.get("numpy.random"):
            found.append(
                Setting(
                    "NumPy's random generator",
                    lambda: pickle.dumps(random.get_state(legacy=False)),
                    lambda state: random.set_state(pickle.loads(state)),
                )
            )
        return found


def bytes_at(where: range, owner: object) -> np.ndarray:
    """The host's memory at these addresses, which keeps `owner` alive."""
    if not where:
        return np.empty(0, np.uint8)
    interface = {"version": 3, "shape": (len(where),), "typestr": "|u1", "data": (where.start, False)}
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface))


LIBRARY = NumpyLibrary()
