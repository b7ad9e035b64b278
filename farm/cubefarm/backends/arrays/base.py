"""What the farm needs of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from cubefarm.calls.layout import ArraySpec
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import dtype_name, numpy_dtype

GUARD_BYTES = 4096
POISON = 0xFF  # NaN in every float type


class Place(NamedTuple):
    """Where an array lies."""

    kind: str = "cpu"
    ordinal: int | None = None  # None for the host


class GuardBands(Protocol):
    """Collects the bands that a library's allocator puts beside new arrays."""

    def next_pattern(self) -> int: ...

    def add(self, owner: Any, size: int, band_of: Callable[[Any], Array | None], pattern: int) -> None:
        """`owner` lives as long as the array of `size` bytes. While it does, `band_of(owner)` gives the band."""


class Setting(NamedTuple):
    """Something of the whole process that a variant could change."""

    name: str
    get: Callable[[], Any]  # gives a value that `==` compares
    set: Callable[[Any], object]


class ArrayLibrary(ABC):
    """Describes, makes, copies and guards one library's arrays. No other file of the farm calls that library.

    A *span* is an array's memory from its lowest element to its highest, as a flat array of bytes.
    """

    name: str
    array_class: type
    plain_classes: tuple[type, ...]  # those that behave as a plain array does
    alignment: int  # the least that its allocator gives, in bytes

    # Describing

    @abstractmethod
    def signature_reader(self, kind: type) -> Callable[[Array], tuple]:
        """A quick function whose results differ for any two arrays of this class that a look-up must tell apart."""

    def spec(self, array: Array) -> ArraySpec:
        return ArraySpec(dtype_name(array.dtype), tuple(array.shape), arrays.strides(array))

    def address_reader(self, kind: type) -> Callable[[Array], int]:
        return arrays.pointer_of(kind)

    def place(self, array: Array) -> Place:
        return Place()

    def obstacle(self, array: Array) -> str | None:
        """What is true of the array, or of this moment, that a variant which reads its memory would ignore."""
        return None

    def is_read_only(self, array: Array) -> bool:
        return False

    def is_dense(self, array: Array) -> bool:
        return array.flags.c_contiguous

    # Making

    def dtype(self, name: str) -> Any:
        return numpy_dtype(name)

    @abstractmethod
    def empty(self, count: int, dtype: str, kind: str) -> Array:
        """A flat array for a device of this kind."""

    @abstractmethod
    def from_host(self, values: np.ndarray, dtype: str, kind: str) -> Array:
        """A flat array with these values, converted."""

    def normal(self, count: int, dtype: str, kind: str, seed: int) -> Array | None:
        """Standard normal floats, drawn on the device. None leaves it to the host."""
        return None

    @abstractmethod
    def laid_out(self, flat: Array, spec: ArraySpec) -> Array:
        """A view of a flat array, of bytes or of the spec's type, that is as long as the spec's extent."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """Another library's array as one of these, on the same memory."""

    # Reading and writing

    @abstractmethod
    def span(self, array: Array) -> Array:
        """Without a copy. For the host's memory it is NumPy's, whatever made the array."""

    def reach(self, array: Array) -> Array:
        """Like its span, but with any memory beside it that a kernel which gets its address may mean to use."""
        return self.span(array)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def dense_copy(self, array: Array) -> Array:
        return self.copy(array)

    def assign(self, array: Array, source: Array) -> None:
        array[...] = source

    def mark_written(self, array: Array) -> None:  # noqa: B027
        """Its span was written behind the library's back."""

    def flattened(self, array: Array) -> Array:
        return array.reshape(-1)

    @abstractmethod
    def numbers(self, array: Array) -> Array:
        """In a type that has all arithmetic, so narrow floats are widened. On the host it is NumPy's array."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """Its `numbers`, in NumPy."""

    # Watching

    @abstractmethod
    def guarding(self, bands: GuardBands, on_host: bool) -> AbstractContextManager:
        """Poisons the arrays that are allocated meanwhile, and gives each a guard band."""

    def settings(self) -> list[Setting]:
        return []

    def warm_up(self, run: Callable[[], object]) -> None:  # noqa: B027
        """Comes between a guarded run and a timed one, in case the guards changed what the library compiled."""


class GpuLibrary(ArrayLibrary):
    """A library that can also queue and time work on a GPU."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the current GPU, if the library may have used one."""

    @abstractmethod
    def working_on(self, gpu: int, stream: int) -> AbstractContextManager: ...

    @abstractmethod
    def release_memory(self) -> None:
        """Returns to the driver what its allocator keeps of freed arrays."""

    @abstractmethod
    def event(self) -> Any:
        """One that keeps time, with `record` and `synchronize`."""

    @abstractmethod
    def seconds_between(self, start: Any, stop: Any) -> float: ...

    @abstractmethod
    def l2_bytes(self, gpu: int) -> int: ...

    @abstractmethod
    def clear(self, raw: Array) -> None:
        """Queues zeros into a flat array of bytes."""


def is_float(dtype: str) -> bool:
    return dtype[0] in "fce" or dtype == "bf16"


def is_minifloat(dtype: str) -> bool:
    return dtype[0] == "e"


def is_narrow_float(dtype: str) -> bool:
    return dtype in ("f16", "bf16") or is_minifloat(dtype)


def addresses(address: int, spec: ArraySpec) -> range:
    """Of the span of an array whose first element is at `address`."""
    start = address + spec.extent().start * spec.itemsize
    return range(start, start + spec.bytes)
