"""Times a variant on the CPU, with warm caches."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from cubefarm.bench.case import Case

_SHORTEST_SAMPLE = 50e-6  # below this, the clocks' own cost would show
_WARM_UP_BELOW = 1e-3


class CpuClock:
    caches = "warm"
    runs_a_sample = 1  # or several short ones

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._schedstat: int | None = None
        with suppress(FileNotFoundError):  # sandboxes that emulate the kernel have none
            self._schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

    def sample(self, run: Callable, case: Case, expected: float) -> float:
        """The seconds of one run. Time lost to other processes on this core is left out."""
        args, kwargs = case.args, case.kwargs
        repeats = 1 if case.needs_restoring else max(1, int(_SHORTEST_SAMPLE / expected))
        if expected < _WARM_UP_BELOW:  # another variant's code and data are in the caches
            case.restore()
            run(*args, **kwargs)
        case.restore()
        queued, busy = self._seconds_queued(), time.process_time()
        start = time.perf_counter()
        for _ in range(repeats):
            run(*args, **kwargs)
        wall = time.perf_counter() - start
        busy, queued = time.process_time() - busy, self._seconds_queued() - queued
        # Waiting behind the variant's own threads is not lost time, so their work sets a floor.
        return min(wall, max(wall - queued, busy / self._threads)) / repeats

    def _seconds_queued(self) -> float:
        return int(os.pread(self._schedstat, 100, 0).split()[1]) * 1e-9 if self._schedstat else 0.0
