"""Times a variant on the CPU, with warm caches."""

from collections.abc import Callable
from contextlib import nullcontext

from cubefarm.bench import allocators
from cubefarm.bench.case import Case
from cubefarm.bench.memory import synchronize
from cubefarm.bench.stopwatch import Stopwatch

_SHORTEST_SAMPLE = 50e-6  # below this, the clocks' own cost would show
_WARM_UP_BELOW = 1e-3


class CpuClock:
    caches = "warm"
    runs_a_sample = 1  # or several short ones

    def __init__(self) -> None:
        self._last: Callable | None = None

    def sample(self, run: Callable, case: Case, expected: float) -> float:
        """The seconds of one run."""
        args, kwargs = case.args, case.kwargs
        repeats = 1 if case.needs_restoring else max(1, int(_SHORTEST_SAMPLE / expected))
        warm_up, self._last = (
            expected < _WARM_UP_BELOW and run is not self._last,
            run,
        )  # another's data is in the caches
        with nullcontext() if case.on_gpu else allocators.numpy_allocator(guarding=False):
            for runs in (1, repeats) if warm_up else (repeats,):
                case.restore()
                if not case.on_gpu:
                    allocators.place_as(case.placement)
                with Stopwatch() as stopwatch:
                    for _ in range(runs):
                        run(*args, **kwargs)
                    synchronize(case.on_gpu)
        return stopwatch.seconds / repeats
