"""Times a variant on the CPU, with warm caches."""

from collections.abc import Callable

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
        if expected < _WARM_UP_BELOW and run is not self._last:  # another variant's code and data are in the caches
            case.restore()
            run(*args, **kwargs)
        self._last = run
        case.restore()
        with Stopwatch() as stopwatch:
            for _ in range(repeats):
                run(*args, **kwargs)
            synchronize(case.on_gpu)
        return stopwatch.seconds / repeats
