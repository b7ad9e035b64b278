"""Times a variant on a GPU with events: L2 cold, and launch overhead left out."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cubefarm.backends.arrays.base import GpuLibrary
from cubefarm.backends.base import Workload
from cubejit import Source

_SHORTEST_HOLD, _LONGEST_HOLD = 100e-6, 500e-6  # more time on the host is no launch overhead, and counts
_THROTTLED_BELOW = 0.8  # of the clock that recent samples ran at
_PREEMPTED_ABOVE = 200e-6
_OTHER_STREAMS_ABOVE = 100e-6
_RETAKES = 5

_hold = Source("hold.cu", "hold")


class Reading(NamedTuple):
    seconds: float  # between the events
    host_seconds: float  # that the call took to return
    gigahertz: float
    gap: float  # the longest that another process had the GPU


class Retaker:
    """Decides which readings count. It knows nothing of CUDA."""

    def __init__(self, read: Callable[..., Reading], pause: Callable[[float], None] = time.sleep) -> None:
        self._read, self._pause = read, pause
        self._hold, self._usual_gigahertz = _SHORTEST_HOLD, 0.0

    def sample(self, *what: object) -> float:
        for attempt in range(_RETAKES):
            hold = self._hold
            reading = self._read(hold, *what)
            starved = hold < min(reading.host_seconds, _LONGEST_HOLD) and not attempt
            self._hold = min(max(2 * reading.host_seconds, _SHORTEST_HOLD), _LONGEST_HOLD)
            throttled = reading.gigahertz < _THROTTLED_BELOW * self._usual_gigahertz
            if throttled or reading.gap > _PREEMPTED_ABOVE:
                self._pause(0.01 * 2**attempt)
            elif not starved:
                self._usual_gigahertz = max(reading.gigahertz, 0.99 * self._usual_gigahertz)
                return reading.seconds
        self._usual_gigahertz = reading.gigahertz  # it may be the card's sustained clock
        return reading.seconds


class GpuClock:
    """Times a workload on the current stream of one array library."""

    caches = "cold"
    runs_a_sample = _RETAKES

    def __init__(self, library: GpuLibrary, gpu: int) -> None:
        self._retaker = Retaker(_Reader(library, gpu).read)

    def sample(self, work: Workload, expected: float, placement: int) -> float:
        return self._retaker.sample(work)


class _Reader:
    """Before each run it flushes the L2, and holds the stream until the launch is queued behind the first event."""

    def __init__(self, library: GpuLibrary, gpu: int) -> None:
        self._library = library
        self._start, self._stop = library.event(), library.event()
        self._flush = library.empty(2 * library.l2_bytes(gpu), "u8", "cuda")
        self._seen = library.empty(2, "f64", "cuda")  # the hold's clock rate, and its longest gap

    def read(self, hold: float, work: Workload) -> Reading:
        library, start, stop = self._library, self._start, self._stop
        if work.restore:
            work.restore()
        library.synchronize()
        library.clear(self._flush)
        _hold.launch(self._seen, np.int64(hold * 1e9), grid=1, block=1)
        start.record()
        called = time.perf_counter()
        result = work.function(*work.args, **work.kwargs)
        returned = time.perf_counter()
        stop.record()
        stop.synchronize()
        stopped = time.perf_counter()
        library.synchronize()
        idle = time.perf_counter()
        del result
        seconds = library.seconds_between(start, stop)
        if idle - stopped > _OTHER_STREAMS_ABOVE:  # it left work on a stream that events do not see
            seconds = max(seconds, idle - called)
        return Reading(seconds, returned - called, *library.to_host(self._seen).tolist())
