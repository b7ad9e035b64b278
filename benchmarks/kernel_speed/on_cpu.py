"""Times a call on a CPU beside NumPy and PyTorch, on as many threads.

A call's roofline is the longer of two times, both measured here: its multiplies at the peak rate, and its bytes at the
best rate at which an array of that size can be read, from whichever cache holds it. The peak for bf16 and for bytes
is that of the processor's best instruction for them.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from table import Timing
from trial import LARGE_BYTES, Trial

import cubejit as cj
from cubejit.cpu.host import available_threads

ROUNDS, SAMPLES, SECONDS_A_SAMPLE, SECONDS_A_TURN = 3, 5, 0.002, 0.03
LEAST_SHARE_OF_PEAK, SECONDS_OF_PATIENCE = 0.7, 10
LINE = cj.f32.line(cj.target_named("cpu").line_bytes // 4)
SUMS, STEPS = cj.target_named("cpu").line_registers * 3 // 4, 100_000
# For the operands of a call: the types of the dot-product instructions that can multiply them.
DOT_PRODUCTS = {cj.bf16: [(cj.bf16, cj.bf16)], cj.i8: [(cj.u8, cj.i8), (cj.i16, cj.i16)]}


@cj.kernel
def multiply_and_add(out: cj.Tensor, factor: cj.f32, steps: int) -> None:
    sums = [LINE(factor * index) for index in range(SUMS)]
    for _ in range(steps):
        sums = [total * factor + factor for total in sums]
    out.store(cj.CUBE_POS * LINE.width, sum(sums))


@cj.kernel
def add_dot_products(out: cj.Tensor, types: cj.comptime[tuple[cj.Type, cj.Type]], steps: int) -> None:
    a, b = (type.line(LINE.bytes // type.bytes)(steps % 2) for type in types)
    sums = [cj.dot_lanes(a, b, index) for index in range(SUMS)]
    for _ in range(steps):
        sums = [cj.dot_lanes(a, b, total) for total in sums]
    out.store(cj.CUBE_POS * LINE.width, sum(sums))


@cj.kernel
def read(x: cj.Tensor, out: cj.Tensor, length: int, passes: int, streams: cj.comptime[int]) -> None:
    """Each cube reads `streams` runs of `length` elements side by side, in aligned lines."""
    first = cj.CUBE_POS * streams * length + -x.address() // 4 % LINE.width
    starts = [first + stream * length + at * LINE.width for stream in range(streams) for at in range(8 // streams)]
    sums = [LINE(0)] * 8
    for _ in range(passes):
        for at in range(0, length, 8 // streams * LINE.width):
            sums = [total + x.load(start + at, LINE.width) for total, start in zip(sums, starts, strict=True)]
    out.store(cj.CUBE_POS * LINE.width, sum(sums))


def multiplier(threads: int) -> tuple[Callable, float]:
    """A way to keep that many cores at their peak, with its floating-point operations."""
    launch = multiply_and_add.bind(cubes=threads, factor=0.5, steps=STEPS)
    return partial(launch, np.empty(threads * LINE.width, "f4")), 2 * SUMS * STEPS * LINE.width * threads


def dot_product_peak(types: tuple[cj.Type, cj.Type], threads: int) -> float:
    """In operations a second, or 0 if the processor has no such instruction."""
    if not cj.dot_instruction(*types, cj.target_named("cpu")):
        return 0
    run = partial(add_dot_products.bind(cubes=threads, types=types, steps=STEPS), np.empty(threads * LINE.width, "f4"))
    operations = 2 * SUMS * STEPS * LINE.bytes // types[0].bytes * threads
    return operations / min(best_seconds(run) for _ in range(20))


def as_tensor(array: np.ndarray) -> Any:
    torch = import_module("torch")
    if cj.type_of(array.dtype) is cj.bf16:
        return torch.from_numpy(array.view("i2")).view(torch.bfloat16)
    return torch.from_numpy(array)


def readers(size: int, threads: int) -> list[tuple[Callable, float]]:
    """Ways to read that many bytes, each with how many times it does so."""
    passes, found = max(1, (4 << 20) // size), []
    x, out = np.ones(size // 4 + 2048 * threads, "f4"), np.empty(threads * LINE.width, "f4")
    for streams in (1, 4):
        length = (size // 4 // threads // streams // 128 | 1) * 128  # odd, so that streams fall on different sets
        launch = read.bind(cubes=threads, length=length, passes=passes, streams=streams)
        found.append((partial(launch, x, out), passes * 4 * length * streams * threads / size))
    return found


def best_seconds(function: Callable) -> float:
    """The best sample of a turn: other work on the machine only ever adds time."""
    samples, repeats, end = [], 1, time.perf_counter() + SECONDS_A_TURN
    while not samples or (len(samples) < SAMPLES and time.perf_counter() < end):
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        samples.append((time.perf_counter() - start) / repeats)
        repeats = math.ceil(SECONDS_A_SAMPLE / samples[-1])
    return min(samples)


def wait_for_idle_threads() -> None:
    """A library's threads spin for a while after its calls, which would slow the next library."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


class Cpu:
    is_gpu = False

    def __init__(self) -> None:
        self._threads = threads = available_threads()
        self._multiply, flops = multiplier(threads)
        self._peak_seconds = min(best_seconds(self._multiply) for _ in range(20))
        self._peaks = {cj.f32: flops / self._peak_seconds}
        for type, choices in DOT_PRODUCTS.items():
            self._peaks[type] = max(self._peaks[cj.f32], *(dot_product_peak(types, threads) for types in choices))
        size = 2 * LARGE_BYTES
        bandwidth = max(size * times / best_seconds(run) for run, times in readers(size, threads) * ROUNDS)
        peaks = ", ".join(f"{peak / 1e9:.0f} in {type}" for type, peak in self._peaks.items())
        self.heading = f"Threads: {threads}. Peak GFLOP/s: {peaks}. Memory: {bandwidth / 1e9:.0f} GB/s"
        self.columns = {"x NumPy": ".2f", "x PyTorch": ".2f", "roofline": ".0%"}

    def measure(self, trial: Trial) -> Timing:
        type, *others = {cj.type_of(array.dtype) for array in trial.arrays}
        rivals = self._rivals(trial, None if others else type)
        trial.check(trial.result, trial.in_f64() if trial.is_matmul else rivals["x NumPy"]())
        reads, repeats = zip(*readers(trial.bytes, self._threads), strict=True)
        (seconds, *rest), was_quiet = self._in_turns([trial.ours, *rivals.values(), *reads])
        reading = min(taken / times for taken, times in zip(rest[len(rivals) :], repeats, strict=True))
        peak = self._peaks[type if type in self._peaks and not others else cj.f32]
        roofline = max(reading, trial.flops * max(trial.result.itemsize // 4, 1) / peak)
        figures = {name: taken / seconds for name, taken in zip(rivals, rest, strict=False)}
        return Timing(
            seconds, figures | {"roofline": roofline / seconds}, "" if was_quiet else " (the machine was busy)"
        )

    def _rivals(self, trial: Trial, type: cj.Type | None) -> dict[str, Callable]:
        """`type` is that of all operands, if they have one. NumPy multiplies bf16 and bytes in a plain loop."""
        rivals, result = {}, cj.type_of(trial.result.dtype)
        is_narrow = trial.is_matmul and (type, result) in ((cj.bf16, cj.bf16), (cj.i8, cj.i32))
        if not is_narrow and not trial.kwargs:
            rivals["x NumPy"] = trial.by_own_library()
        if find_spec("torch") and (is_narrow or (type in (cj.f32, cj.f64) and not trial.kwargs)):
            rivals["x PyTorch"] = trial.by_torch(list(map(as_tensor, trial.arrays)))
        return rivals

    def _in_turns(self, functions: list[Callable]) -> tuple[list[float], bool]:
        """The best time of each, and whether enough rounds began and ended with all cores free.

        Others are repeated, since a library that waits for a missing thread looks 100 times slower than it is.
        """
        rounds, quiet_rounds, was_quiet = [], 0, self._is_quiet()
        deadline = time.perf_counter() + SECONDS_OF_PATIENCE
        while quiet_rounds < ROUNDS and (len(rounds) < ROUNDS or time.perf_counter() < deadline):
            rounds.append(list(map(self._turn, functions)))
            began_quiet, was_quiet = was_quiet, self._is_quiet()
            quiet_rounds += began_quiet and was_quiet
        return list(map(min, zip(*rounds, strict=True))), quiet_rounds == ROUNDS

    def _is_quiet(self) -> bool:
        return self._peak_seconds / self._turn(self._multiply) >= LEAST_SHARE_OF_PEAK

    def _turn(self, function: Callable) -> float:
        if self._threads > 1:
            wait_for_idle_threads()
        return best_seconds(function)
