"""How many threads each call is tuned for. Devices of one size fill a machine, so the sizes take turns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from cubefarm.calls.spec import Call
from cubefarm.store.journal import Journal


class Phase(NamedTuple):
    threads: int
    calls: list[Call]  # their devices say how many threads, so they do not
    may_be_followed: bool = False


def phases(
    calls: list[Call], threads: int | None, core_counts: Callable[[], list[int]], journal: Journal
) -> Iterator[Phase]:
    """Each must have been swept before the next is asked for. `core_counts` gives how many cores the machines have.

    Unless `threads` says otherwise, a recorded call is tuned for the threads that it had. A written one is tuned for
    one thread and then, if a variant of it can use more, for all cores.
    """
    if threads:
        yield Phase(threads, _without_threads(calls))
        return
    written = _without_threads([call for call in calls if call.threads is None])
    if alone := _without_threads([call for call in calls if call.threads in (None, 1)]):
        yield Phase(
            1, alone, may_be_followed=max(core_counts(), default=1) > 1 and (bool(written) or len(alone) < len(calls))
        )
    threaded = {
        text
        for (text, device), result in journal.results.items()
        if device.threads == 1 and result.entry and result.entry.uses_threads
    }
    counts = core_counts()
    wanted: dict[int, list[Call]] = {
        count: [call for call in written if call.text in threaded] for count in counts if count > 1
    }
    for call in calls:
        if call.threads and call.threads > 1:
            wanted.setdefault(min(call.threads, max(counts, default=call.threads)), []).append(call)
    sizes = sorted(size for size in wanted if wanted[size])
    for size in sizes:
        yield Phase(size, _without_threads(wanted[size]), may_be_followed=size != sizes[-1])


def _without_threads(calls: list[Call]) -> list[Call]:
    return list(dict.fromkeys(replace(call, threads=None) if call.threads else call for call in calls))
