"""The arguments of a call, watched: what a run wrote there and beside them, and how to put them back."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cubefarm.backends.arrays import allocators
from cubefarm.backends.arrays.guards import Guards
from cubefarm.backends.arrays.memory import checksum, copied, movable, span
from cubefarm.backends.stopwatch import Stopwatch
from cubefarm.calls.spec import leaves
from cubejit import arrays
from cubejit.arrays import Array

Arguments = tuple[tuple, dict[str, Any]]
_POISON_BYTES_A_SECOND = 4e9


class Wrong(Exception):
    """`spoiled` says that the operands, or memory beside them, are no longer as they were."""

    def __init__(self, message: str, spoiled: bool = False) -> None:
        super().__init__(message)
        self.spoiled = spoiled
        self.launches = False  # then a rehearsal or a wait for a build may have left it with unfilled arrays


class Operands:
    def __init__(self, make: Callable[[int], Arguments], seed: int, on_gpu: bool) -> None:
        self.seed, self.on_gpu, self._guards = seed, on_gpu, Guards(on_gpu)
        if not on_gpu:
            allocators.place_as(seed + 1)
        with self._guards.watching():
            self.args, self.kwargs = make(seed)
        self.arrays = list({id(a): a for a in leaves((self.args, self.kwargs)) if arrays.library(a)}.values())
        self.checksums: list[bytes] = []
        self.writable: dict[int, Array] = {}  # by place in `arrays`: the first values of those that may be written

    @property
    def has_gpu_arrays(self) -> bool:
        return any(arrays.gpu_of(array) is not None for array in self.arrays)

    def take_checksums(self) -> None:
        self.checksums = list(map(checksum, self.arrays))

    def changed(self) -> list[int]:
        return [place for place, array in enumerate(self.arrays) if checksum(array) != self.checksums[place]]

    def allow_writing(self, place: int) -> None:
        self.writable[place] = copied(self.arrays[place])

    def restore(self) -> None:
        for place, first in self.writable.items():
            movable(self.arrays[place])[...] = movable(first)

    @contextmanager
    def undone(self) -> Iterator[None]:
        before = [span(array).copy() for array in self.arrays]
        try:
            yield
        finally:
            for array, content in zip(self.arrays, before, strict=True):
                span(array)[:] = content

    def warm_up(self, run: Callable) -> None:
        """Comes between a guarded run and a timed one: torch.compile compiles again once the guards are off."""
        if "torch._dynamo" in sys.modules:
            self.restore()
            run(*self.args, **self.kwargs)

    def guarded(self, run: Callable) -> tuple[Any, float]:
        """The result of one run, and a lower estimate of its time."""
        guards = Guards(self.on_gpu, keeps_temporaries=True)
        poisoned = guards.bytes_poisoned()
        with guards.watching(), Stopwatch() as stopwatch:
            result = run(*self.args, **self.kwargs)
        seconds = stopwatch.seconds
        if guards.damaged() or self._guards.damaged():
            raise Wrong("it writes outside an array", spoiled=True)
        return result, max(seconds - (guards.bytes_poisoned() - poisoned) / _POISON_BYTES_A_SECOND, seconds / 10)
