"""Arrays as memory, whatever library made them."""

from typing import Any, NamedTuple

import numpy as np

from cubefarm.backends.arrays import is_array, library_for
from cubefarm.backends.arrays.base import addresses
from cubefarm.backends.arrays.numpy_arrays import bytes_at
from cubefarm.calls.layout import ArraySpec
from cubejit.arrays import Array

_PAGE = 4096
_ROW_WORDS, _ROWS_AT_ONCE = 2039, 32  # half a megabyte, so that the second pass finds it in the CPU's cache
_MOST_OVERLAP_WORK: Any = 1000  # NumPy's annotation knows only -1 and 0


def spec_of(array: Array) -> ArraySpec:
    return library_for(array).spec(array)


def address_of(array: Array) -> int:
    return library_for(array).address_reader(type(array))(array)


def alignment_of(array: Array) -> int:
    address = address_of(array) | _PAGE
    return address & -address


def is_on_host(array: Array) -> bool:
    return library_for(array).place(array).ordinal is None


def span(array: Array) -> Array:
    """The bytes from the array's lowest element to its highest, without a copy."""
    return library_for(array).span(array)


def overwrite(array: Array, raw: Array) -> None:
    """Fills the array's span with these bytes."""
    span(array)[:] = raw
    library_for(array).mark_written(array)


def overlap(one: Array, other: Array) -> bool:
    """Whether their spans do."""
    ours, theirs = (addresses(address_of(array), spec_of(array)) for array in (one, other))
    return max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


def share_elements(one: Array, other: Array) -> bool:
    """Views that interleave do not. Where that is too hard to tell, they do."""
    if not overlap(one, other):
        return False
    try:
        return bool(np.shares_memory(_outline(one), _outline(other), max_work=_MOST_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _outline(array: Array) -> np.ndarray:
    """A NumPy array at the same addresses. They may be a GPU's, so its elements must not be read."""
    spec = spec_of(array)
    raw = bytes_at(addresses(address_of(array), spec), array)
    return library_for(raw).laid_out(raw, spec)


def placed(array: Array, alignment: int) -> Array:
    """A copy in the same layout, whose address is a multiple of `alignment` and of no larger power of two."""
    library, spec = library_for(array), spec_of(array)
    alignment = max(alignment, spec.itemsize)
    raw = library.empty(spec.bytes + 2 * alignment, "u8", library.place(array).kind)
    first = address_of(raw) - spec.extent().start * spec.itemsize
    start = (alignment - first) % (2 * alignment)
    copy = library.laid_out(raw[start : start + spec.bytes], spec)
    span(copy)[:] = span(array)
    return copy


def checksum(array: Array) -> bytes:
    """Changes if any byte of the span changes or moves. It spares keeping a copy of every input."""
    raw = span(array)
    library, size = library_for(raw), len(raw)
    if size < 8 * (_ROW_WORDS + 1):
        return library.to_host(raw).tobytes()
    lead = -address_of(raw) % 8
    end = size - (size - lead) % (8 * _ROW_WORDS)
    rows = raw[lead:end].view(library.dtype("i64")).reshape(-1, _ROW_WORDS)
    step = _ROWS_AT_ONCE if is_on_host(raw) else len(rows)
    parts = [raw[:lead], raw[end:]]
    columns = 0
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        parts.append(block.sum(1))
        columns = columns + block.sum(0)
    return b"".join(library.to_host(part).tobytes() for part in (*parts, columns))


def copied(value: Any) -> Any:
    return library_for(value).copy(value) if is_array(value) else value


def differs(array: Array, copy: Array) -> bool:
    """In any bit. `copy` came from `copied`, so another such copy has its layout."""
    ours, theirs = span(copied(array)), span(copy)
    return len(ours) != len(theirs) or bool((ours != theirs).any())


def is_constant(array: Array) -> bool:
    """Whether all its elements have the same bits. A sample settles most cases."""
    raw, size = span(array), spec_of(array).itemsize
    return not any((part[size:] != part[:-size]).any() for part in (raw[: 1024 * size], raw))


class _Packed(NamedTuple):
    spec: ArraySpec
    content: bytes


def packed(value: Any) -> Any:
    """An array as bytes on the host, since not every library can pickle every type. Anything else stays."""
    return _Packed(spec_of(value), to_host(span(value)).tobytes()) if is_array(value) else value


def unpacked(value: Any) -> Any:
    if not isinstance(value, _Packed):
        return value
    raw = np.frombuffer(bytearray(value.content), np.uint8)
    return library_for(raw).laid_out(raw, value.spec)


def to_host(value: Any) -> np.ndarray:
    """An array's or a scalar's values, in a NumPy type that has all arithmetic."""
    array = value if is_array(value) else np.asarray(value)
    return library_for(array).to_host(array)
