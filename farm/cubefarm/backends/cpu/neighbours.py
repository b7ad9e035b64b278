"""Whether other processes take time on this process's cores."""

import os
import time
from operator import sub
from pathlib import Path

import psutil

from cubefarm.util.stopwatch import seconds_queued

_HELD_UP_SHARE = 0.15
_LOOK_SECONDS, _BUSY_SHARE = 0.06, 0.5  # the kernel counts a core's time in ticks of 10 ms
_GLANCES, _GLANCE_SECONDS = 15, 0.001
_LOOKS = 2  # one could meet a burst of the sweep's own driver


class NeighbourWatch:
    """Watches from when it is made."""

    def __init__(self) -> None:
        self._start, self._queued = time.monotonic(), seconds_queued()

    def saw_one(self) -> bool:
        """Whether the cores stay busy while we rest. On a single core, a neighbour would also have held us up."""
        was_held_up = seconds_queued() - self._queued > _HELD_UP_SHARE * (time.monotonic() - self._start)
        if len(os.sched_getaffinity(0)) == 1 and not was_held_up:
            return False
        return not _falls_idle() and all(_is_any_core_busy() for _ in range(_LOOKS))


def _falls_idle() -> bool:
    """Whether this is soon the machine's only running thread, which spares the long look."""
    for _ in range(_GLANCES):
        time.sleep(_GLANCE_SECONDS)
        if Path("/proc/loadavg").read_text().split()[3].startswith("1/"):
            return True
    return False


def _is_any_core_busy() -> bool:
    before, own_before = _busy_seconds(), time.process_time()
    time.sleep(_LOOK_SECONDS)
    busiest = max(map(sub, _busy_seconds(), before), default=0.0)
    return busiest - (time.process_time() - own_before) > _BUSY_SHARE * _LOOK_SECONDS


def _busy_seconds() -> list[float]:
    own_cores = os.sched_getaffinity(0)
    cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in own_cores]
    return [times.user + times.nice + times.system for times in cores]
