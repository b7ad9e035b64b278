"""Times a variant by the host's clock, with warm caches."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from cubefarm.backends.arrays import allocators
from cubefarm.backends.base import Workload
from cubefarm.util.stopwatch import Stopwatch

_SHORTEST_SAMPLE = 50e-6  # below this, the clocks' own cost would show
_WARM_UP_BELOW = 1e-3


class HostClock:
    """Wall time, until `synchronize` returns."""

    caches = "warm"
    runs_a_sample = 1

    def __init__(self, synchronize: Callable[[], None] = lambda: None) -> None:
        self._synchronize = synchronize
        self._last: Callable | None = None

    def sample(self, work: Workload, expected: float, placement: int) -> float:
        repeats = 1 if work.restore else max(1, int(_SHORTEST_SAMPLE / expected))
        if expected < _WARM_UP_BELOW and work.function is not self._last:  # another's data is in the caches
            self._seconds(work, 1, placement)
        self._last = work.function
        return self._seconds(work, repeats, placement) / repeats

    def _seconds(self, work: Workload, runs: int, placement: int) -> float:
        function, args, kwargs, restore = work
        if restore:
            restore()
        with self._placing(placement), Stopwatch() as stopwatch:
            for _ in range(runs):
                function(*args, **kwargs)
            self._synchronize()
        return stopwatch.seconds

    def _placing(self, placement: int) -> AbstractContextManager:
        return nullcontext()


class CpuClock(HostClock):
    """Also decides where NumPy's new arrays lie, which can change a kernel's time by a tenth."""

    def _placing(self, placement: int) -> AbstractContextManager:
        allocators.place_as(placement)
        return allocators.numpy_allocator(guarding=False)
