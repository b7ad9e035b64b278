"""Takes arrays apart into buffers of bytes and views of them, and puts them together again, overlaps included."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cubefarm.backends.arrays import is_array, library_for, library_named
from cubefarm.backends.arrays.base import addresses, is_float
from cubefarm.backends.arrays.memory import address_of, spec_of, to_host
from cubefarm.calls.layout import ArraySpec
from cubejit import arrays
from cubejit.arrays import Array

_ALIGNMENT = 256  # a rebuilt buffer has its first address, modulo this


class View(NamedTuple):
    """An array as a part of a buffer."""

    buffer: int
    start: int  # of its span, in bytes
    spec: ArraySpec

    def on(self, memory: Sequence[Array]) -> Array:
        """`memory` has what `allocate` gave for each buffer."""
        raw = memory[self.buffer]
        return library_for(raw).laid_out(raw[self.start : self.start + self.spec.bytes], self.spec)


class Buffer(NamedTuple):
    """Memory that one or more arrays lie in."""

    library: str
    kind: str  # of the device
    size: int
    misalignment: int
    floats_only: bool

    def without_luck(self, alignment: int) -> "Buffer":
        """Aligned no better than to this, or to what its library promises."""
        unit = max(alignment, library_named(self.library).alignment)
        return self._replace(misalignment=(self.misalignment % unit or unit) % _ALIGNMENT)

    def allocate(self, content: np.ndarray, kind: str) -> Array:
        """A flat array of these bytes."""
        library = library_named(self.library)
        memory = library.empty(self.size + _ALIGNMENT, "u8", kind)
        raw = memory[(self.misalignment - address_of(memory)) % _ALIGNMENT :][: self.size]
        library.assign(raw, library.from_host(content, "u8", kind))
        return raw


@dataclass
class LiveBuffer:
    """The addresses that some overlapping arrays of this process cover."""

    start: int
    stop: int
    arrays: list[Array] = field(default_factory=list)

    def described(self) -> Buffer:
        library = library_for(self.arrays[0])
        floats_only = all(is_float(spec_of(array).dtype) for array in self.arrays)
        kind = library.place(self.arrays[0]).kind
        return Buffer(library.name, kind, self.stop - self.start, self.start % _ALIGNMENT, floats_only)

    def read(self, offset: int, size: int) -> np.ndarray:
        """A copy of some of its bytes, on the host."""
        content, first = np.empty(size, np.uint8), self.start + offset
        done = first
        for raw in map(_reach, self.arrays):  # in order of address
            start = address_of(raw)
            if (stop := min(start + len(raw), first + size)) > done:
                content[done - first : stop - first] = to_host(raw[done - start : stop - start])
                done = stop
        return content


def is_plain(value: Any) -> bool:
    """Whether it is an array that its bytes and its spec describe in full."""
    if not is_array(value) or type(value) not in library_for(value).plain_classes or arrays.is_lazy(value):
        return False
    try:
        spec = spec_of(value)
    except TypeError:
        return False
    return not spec.bytes or address_of(value) != 0  # a tensor may be a mere description


def take_apart(found: Sequence[Array]) -> tuple[list[LiveBuffer], list[View]]:
    """The buffers in order of first use, and a view for each array."""
    reaches = list(map(_reach, found))
    holders: dict[int, LiveBuffer] = {}  # by place in `found`
    latest: dict[tuple, LiveBuffer] = {}  # by library and device
    for place in sorted(range(len(found)), key=lambda place: address_of(reaches[place])):
        library, size = library_for(found[place]), len(reaches[place])
        start, home = address_of(reaches[place]), (library.name, library.place(found[place]))
        if not size:
            holders[place] = LiveBuffer(0, 0, [found[place]])
            continue
        if home not in latest or start >= latest[home].stop:
            latest[home] = LiveBuffer(start, start)
        holders[place] = buffer = latest[home]
        buffer.stop = max(buffer.stop, start + size)
        buffer.arrays.append(found[place])
    buffers = {id(holders[place]): holders[place] for place in range(len(found))}
    numbers = {identity: number for number, identity in enumerate(buffers)}
    views = []
    for place, array in enumerate(found):
        spec, holder = spec_of(array), holders[place]
        start = addresses(address_of(array), spec).start - holder.start if spec.bytes else 0
        views.append(View(numbers[id(holder)], start, spec))
    return list(buffers.values()), views


def covering(buffer: Buffer, views: list[View]) -> list[View]:
    """The whole buffer as one flat array, if its views agree on a type. Else those views."""
    first = views[0]
    if any(view.spec.dtype != first.spec.dtype for view in views):
        return views
    start = first.start % first.spec.itemsize
    count = (buffer.size - start) // first.spec.itemsize
    return [View(first.buffer, start, ArraySpec.dense(first.spec.dtype, (count,)))]


def _reach(array: Array) -> Array:
    library = library_for(array)
    return library.reach(array) if spec_of(array).bytes else library.span(array)
