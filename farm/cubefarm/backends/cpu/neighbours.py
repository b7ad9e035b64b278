"""Whether other processes take time on this process's cores."""

import os
import time

import psutil

from cubefarm.util.stopwatch import seconds_queued

_HELD_UP_SHARE = 0.15
_LOOK_SECONDS, _BUSY_SHARE = 0.06, 0.5  # the kernel counts a core's time in ticks of 10 ms


class NeighbourWatch:
    """Watches from when it is made."""

    def __init__(self) -> None:
        self._start, self._queued = time.monotonic(), seconds_queued()

    def saw_one(self) -> bool:
        """Whether the cores stay busy while we rest. On a single core, a neighbour would also have held us up."""
        was_held_up = seconds_queued() - self._queued > _HELD_UP_SHARE * (time.monotonic() - self._start)
        if len(os.sched_getaffinity(0)) == 1 and not was_held_up:
            return False
        before = _seconds_of_others()
        time.sleep(_LOOK_SECONDS)
        return _seconds_of_others() - before > _BUSY_SHARE * _LOOK_SECONDS


def _seconds_of_others() -> float:
    own_cores = os.sched_getaffinity(0)
    cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in own_cores]
    return sum(times.user + times.nice + times.system for times in cores) - time.process_time()
