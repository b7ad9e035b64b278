"""Poisons the arrays that code allocates, and notices writes past their ends.

An output left unwritten is then NaN, not the last variant's answer.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import Any

from cubefarm.backends.arrays import allocators, imported_libraries
from cubejit.arrays import Array

_KEPT_BYTES, _KEPT_ARRAYS = 256 << 20, 32
# A read past an array finds a huge number, of either sign.
_patterns = cycle([(0xD0 if serial % 2 else 0x50) + serial for serial in range(31)])


class Guards:
    """Watches what is allocated inside `watching`, for as long as it lives."""

    def __init__(self, on_host: bool, keeps_temporaries: bool = False) -> None:
        """NumPy's arrays are examined as they are freed. Others, such as a workspace, must be kept for that."""
        self._on_host = on_host
        self._kept: list[object] = []
        self._room = _KEPT_BYTES if keeps_temporaries else 0
        self._bands: list[tuple[weakref.ref, Callable[[Any], Array | None], int]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for library in imported_libraries():
                stack.enter_context(library.guarding(self, self._on_host))
            yield

    def next_pattern(self) -> int:
        return next(_patterns)

    def add(self, owner: Any, size: int, band_of: Callable[[Any], Array | None], pattern: int) -> None:
        if size < self._room and len(self._kept) < _KEPT_ARRAYS:
            self._kept.append(owner)
            self._room -= size
        self._bands.append((weakref.ref(owner), band_of, pattern))

    def damaged(self) -> bool:
        for reference, band_of, pattern in self._bands:
            owner = reference()
            band = None if owner is None else band_of(owner)
            if band is not None and (band != pattern).any():
                return True
        return self._on_host and allocators.any_damaged()

    def poisoning_seconds(self) -> float:
        """So far, of NumPy arrays in this process."""
        return allocators.poisoning_seconds() if self._on_host else 0.0
