"""Times a variant on the CPU, with warm caches."""

from collections.abc import Callable
from contextlib import nullcontext

from cubefarm.backends.arrays import allocators
from cubefarm.backends.arrays.memory import synchronize
from cubefarm.backends.stopwatch import Stopwatch
from cubefarm.measure.operands import Operands

_SHORTEST_SAMPLE = 50e-6  # below this, the clocks' own cost would show
_WARM_UP_BELOW = 1e-3


class CpuClock:
    caches = "warm"
    runs_a_sample = 1  # or several short ones

    def __init__(self) -> None:
        self._last: Callable | None = None

    def sample(self, run: Callable, operands: Operands, expected: float, placement: int = 0) -> float:
        """The seconds of one run. `placement` decides where the arrays that it allocates lie."""
        args, kwargs = operands.args, operands.kwargs
        repeats = 1 if operands.writable else max(1, int(_SHORTEST_SAMPLE / expected))
        warm_up = expected < _WARM_UP_BELOW and run is not self._last  # another's data is in the caches
        self._last = run
        with nullcontext() if operands.on_gpu else allocators.numpy_allocator(guarding=False):
            for runs in (1, repeats) if warm_up else (repeats,):
                operands.restore()
                if not operands.on_gpu:
                    allocators.place_as(operands.seed + 2 * placement)
                with Stopwatch() as stopwatch:
                    for _ in range(runs):
                        run(*args, **kwargs)
                    synchronize(operands.on_gpu)
        return stopwatch.seconds / repeats
