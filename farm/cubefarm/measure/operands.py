"""The arguments of a case, watched: what a run wrote there and beside them, and how to put them back."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from cubefarm.backends.arrays import allocators, imported_libraries, is_array, library_for
from cubefarm.backends.arrays.base import POISON
from cubefarm.backends.arrays.buffers import is_plain
from cubefarm.backends.arrays.describe import strided_arrays
from cubefarm.backends.arrays.guards import Guards
from cubefarm.backends.arrays.memory import checksum, copied, overwrite, placed, span, spec_of
from cubefarm.backends.base import Backend, Workload
from cubefarm.calls.spec import Arguments, map_leaves
from cubefarm.declare.self_timing import reported_times
from cubefarm.measure.inputs import CaseId, InputSource
from cubefarm.measure.process_state import state_kept
from cubefarm.util.pickling import pickled
from cubefarm.util.stopwatch import Stopwatch
from cubejit.arrays import Array

BIG_BYTES = 32 << 20  # an array past this size is made again when it must be restored, and not kept twice


class Wrong(Exception):
    """A variant's answer or conduct is wrong."""

    def __init__(self, message: str, needs_restart: bool = False, is_certain: bool = False) -> None:
        super().__init__(message)
        self.needs_restart = needs_restart  # the operands, or memory beside them, are no longer as they were
        self.is_certain = is_certain  # no earlier variant can be to blame


class Run(NamedTuple):
    """One guarded run."""

    result: Any
    seconds: float  # less those of poisoning NumPy's arrays
    reported_seconds: float | None  # by `cf.report_time`
    changed_settings: set[str]  # of the process; they have been put back
    error: float = 0.0  # relative to the answer, where that was measured


class Operands:
    """A case's arguments, between guard bands. An array's *place* is its position among them.

    The arrays inside objects, such as a sparse matrix's, come after those that the call lists.
    """

    def __init__(self, source: InputSource, case: CaseId, seed: int, backend: Backend) -> None:
        self._source, self._case = source, case
        self.seed = seed
        self._on_host = backend.runs_on_cores
        self._guards = Guards(self._on_host)
        if self._on_host:
            allocators.place_as(seed + 1)
        with self._guards.watching():
            self.args, self.kwargs = self._made()
        self._inner = self._arrays_in_objects((self.args, self.kwargs))
        self.arrays = strided_arrays((self.args, self.kwargs)) + self._inner
        self.checksums: list[bytes] = []
        self.writable: dict[int, Array] = {}  # by place: the first values of those that may be written

    def listed(self, places: Iterable[int]) -> list[int]:
        """Those of the arrays that are not inside an object. An application's call has no others."""
        return [place for place in places if not any(self.arrays[place] is array for array in self._inner)]

    def take_checksums(self) -> None:
        self.checksums = list(map(checksum, self.arrays))

    def changed(self) -> list[int]:
        return [place for place, array in enumerate(self.arrays) if checksum(array) != self.checksums[place]]

    def allow_writing(self, place: int) -> None:
        self.writable[place] = copied(self.arrays[place])

    def restore(self) -> None:
        for place, first in self.writable.items():
            library_for(first).assign(self.arrays[place], first)

    def workload(self, function: Callable) -> Workload:
        return Workload(function, self.args, self.kwargs, self.restore if self.writable else None)

    @contextmanager
    def undone(self) -> Iterator[Callable[[], list[int]]]:
        """Puts back whatever the block writes. The checksums must have been taken.

        The block gets `changed`, whose first answer is kept, so it must write no more once it has asked.
        """
        kept = {
            place: copied(span(array))
            for place, array in enumerate(self.arrays)
            if spec_of(array).bytes <= BIG_BYTES or not self._source.repeats(self._case.call)
        }
        changed = cache(self.changed)
        try:
            yield changed
        finally:
            if not kept.keys() >= set(changed()):
                made = self._made()
                kept = dict(enumerate(map(span, strided_arrays(made) + self._arrays_in_objects(made)))) | kept
            for place in changed():
                overwrite(self.arrays[place], kept[place])

    def warm_up(self, function: Callable) -> None:
        """Comes between a guarded run and a timed one."""

        def run() -> None:
            self.restore()
            function(*self.args, **self.kwargs)

        for library in imported_libraries():
            library.warm_up(run)

    def guarded(self, function: Callable) -> Run:
        guards = Guards(self._on_host, keeps_temporaries=True)
        before = guards.poisoning_seconds()
        with state_kept() as changed, reported_times() as reports, guards.watching(), Stopwatch() as stopwatch:
            result = function(*self.args, **self.kwargs)
        if guards.damaged() or self._guards.damaged():
            raise Wrong("it writes outside an array", needs_restart=True)
        poisoning = guards.poisoning_seconds() - before
        seconds = max(stopwatch.seconds - poisoning, stopwatch.seconds / 10)
        return Run(result, seconds, reports[-1] if reports else None, changed)

    def _arrays_in_objects(self, arguments: Arguments) -> list[Array]:
        found = []
        if self._case.call.objects:
            with suppress(pickle.PicklingError):  # pickling is the one way to walk any object
                found = pickled(arguments, set_aside=is_plain)[1]
        listed = set(map(id, strided_arrays(arguments)))
        return [array for array in found if id(array) not in listed]

    def _made(self) -> Arguments:
        case = self._case
        with state_kept():
            made = self._source.make(case, self.seed)
        if case.alignment:
            made = map_leaves(lambda leaf: placed(leaf, case.alignment) if is_array(leaf) else leaf, made)
        if case.unset_output is not None:
            span(strided_arrays(made)[case.unset_output])[:] = POISON
        return made
