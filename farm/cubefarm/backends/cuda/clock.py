"""Times a variant on a GPU with events: L2 cold, and launch overhead left out."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cubefarm.measure.operands import Operands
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
    caches = "cold"
    runs_a_sample = _RETAKES

    def __init__(self) -> None:
        import cupy

        self._cupy, self._events = cupy, (cupy.cuda.Event(), cupy.cuda.Event())
        self._flush = cupy.empty(2 * cupy.cuda.Device().attributes["L2CacheSize"], np.uint8)
        self._seen = cupy.zeros(2)
        self._retaker = Retaker(self._read)

    def sample(self, run: Callable, operands: Operands, expected: float, placement: int = 0) -> float:
        return self._retaker.sample(run, operands)

    def _read(self, hold: float, run: Callable, operands: Operands) -> Reading:
        cuda, (start, stop) = self._cupy.cuda, self._events
        operands.restore()
        cuda.runtime.deviceSynchronize()
        self._flush.data.memset_async(0, self._flush.size)
        _hold.launch(self._seen, np.int64(hold * 1e9), grid=1, block=1)
        start.record()
        called = time.perf_counter()
        result = run(*operands.args, **operands.kwargs)
        returned = time.perf_counter()
        stop.record()
        stop.synchronize()
        stopped = time.perf_counter()
        cuda.runtime.deviceSynchronize()
        idle = time.perf_counter()
        del result
        seconds = cuda.get_elapsed_time(start, stop) * 1e-3
        if idle - stopped > _OTHER_STREAMS_ABOVE:  # it left work on a stream that events do not see
            seconds = max(seconds, idle - called)
        return Reading(seconds, returned - called, *self._seen.get().tolist())
