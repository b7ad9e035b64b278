"""Whether other processes take time on this process's cores."""

import os
import time

import psutil

_CROWDED_SHARE, _TICKS_SECONDS = 0.25, 0.02  # of one core; and how far the kernel's counts may be out


class NeighbourWatch:
    """Watches from when it is made."""

    def __init__(self) -> None:
        self._start, self._before = time.monotonic(), _seconds_of_others()

    def saw_one(self) -> bool:
        return _seconds_of_others() - self._before > _CROWDED_SHARE * (time.monotonic() - self._start) + _TICKS_SECONDS


def _seconds_of_others() -> float:
    own_cores, own = os.sched_getaffinity(0), os.times()
    cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in own_cores]
    busy = sum(times.user + times.nice + times.system for times in cores)
    return busy - time.process_time() - own.children_user - own.children_system
