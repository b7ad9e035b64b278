"""Times a call on a GPU beside cuBLAS, or beside the better of CuPy's and PyTorch's reductions.

The contenders take turns, and each time is a median. It is the sweep's clock: events, with L2 cold and the launch
hidden. "x in a loop" is the host's clock over calls back to back, so it has Python's overhead and a warm L2.
"""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import median

from table import Timing
from trial import Trial

from cubefarm.backends import backend_named
from cubefarm.backends.base import Workload
from cubejit.arrays import Array
from cubejit.dtypes import LONG_NAMES, dtype_name

ROUNDS, LOOPS, CALLS_A_LOOP = 25, 5, 20
COPIED_BYTES = 1 << 30


class Gpu:
    is_gpu = True

    def __init__(self) -> None:
        self._cupy, self._torch = import_module("cupy"), import_module("torch")
        source = self._cupy.random.default_rng(0).standard_normal(COPIED_BYTES // 4, dtype="float32")
        backend = backend_named("cuda")
        clock = backend.clock([source])
        self._cold = lambda run: clock.sample(Workload(run, (), {}, None), 0, 0)
        copy = partial(self._tensor(self._cupy.empty(source.shape, source.dtype)).copy_, self._tensor(source))
        self._bandwidth = 2 * COPIED_BYTES / _in_turns(self._cold, [copy], ROUNDS)[0]
        self.heading = f"{backend.identify(0)}. A copy reads and writes {self._bandwidth / 1e9:.0f} GB/s"
        ratios = dict.fromkeys(["x cuBLAS", "x CuPy", "x PyTorch", "x better", "x in a loop"], ".2f")
        self.columns = ratios | {"TFLOP/s": ".3g", "bandwidth": ".0%"}

    def measure(self, trial: Trial) -> Timing:
        tensors = list(map(self._tensor, trial.arrays))
        trial.check(trial.result.get(), trial.by_torch([tensor.double() for tensor in tensors])().cpu().numpy())
        by_torch = trial.by_torch(tensors)
        rivals = (
            {"x cuBLAS": by_torch} if trial.is_matmul else {"x CuPy": trial.by_own_library(), "x PyTorch": by_torch}
        )
        seconds, *theirs = _in_turns(self._cold, [trial.ours, *rivals.values()], ROUNDS)
        looped, *theirs_looped = _in_turns(self._in_a_loop, [trial.ours, *rivals.values()], LOOPS)
        figures = {name: taken / seconds for name, taken in zip(rivals, theirs, strict=True)}
        figures |= {"TFLOP/s": trial.flops / seconds / 1e12} if trial.is_matmul else {"x better": min(theirs) / seconds}
        figures |= {"x in a loop": min(theirs_looped) / looped, "bandwidth": trial.bytes / seconds / self._bandwidth}
        return Timing(seconds, figures)

    def _tensor(self, array: Array) -> Array:
        """On the same memory, with the same strides. Integers carry the bits, since every library knows them."""
        bits = self._torch.from_dlpack(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(self._torch, LONG_NAMES[dtype_name(array.dtype)]))

    def _in_a_loop(self, function: Callable) -> float:
        self._cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        for _ in range(CALLS_A_LOOP):
            function()
        self._cupy.cuda.runtime.deviceSynchronize()
        return (time.perf_counter() - start) / CALLS_A_LOOP


def _in_turns(clock: Callable[[Callable], float], functions: list[Callable], rounds: int) -> list[float]:
    """The first round loads modules and makes handles, and does not count."""
    samples = [list(map(clock, functions)) for _ in range(1 + rounds)]
    return list(map(median, zip(*samples[1:], strict=True)))
