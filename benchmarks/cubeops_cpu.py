"""Tunes cubeops' own CPU kernels for some calls, then times them beside NumPy and PyTorch, on one thread and on all.

python benchmarks/cubeops_cpu.py [benchmarks/models.toml] [--threads 1 8] [--out results/models] [--untuned]

A call's roofline is the longer of two times, both measured here: its multiplies at the peak rate, and its bytes at the
best rate at which an array of that size can be read, from whichever cache holds it.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

# OpenBLAS reads these as it loads. They would hold it to another processor's kernels.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import numpy as np  # noqa: E402

import cubefarm as cf  # noqa: E402
import cubejit as cj  # noqa: E402
import cubeops  # noqa: E402
from cubefarm.bench.inputs import make_arguments  # noqa: E402
from cubefarm.notation import parse_call  # noqa: E402
from cubefarm.station.machine import usable_cores  # noqa: E402
from cubefarm.sweep.sweep_file import read_calls  # noqa: E402
from cubejit.cpu.host import available_threads  # noqa: E402

ROUNDS, SAMPLES, SECONDS_A_SAMPLE, SECONDS_A_TURN = 3, 5, 0.002, 0.03
THREAD_VARIABLES = "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "CUBEJIT_THREADS"
LEAST_SHARE_OF_PEAK = 0.7
LARGE_BYTES = 128 << 20
LINE = cj.f32.line(cj.target_named("cpu").line_bytes // 4)
SUMS, STEPS = 12, 100_000


@cj.kernel
def multiply_and_add(out: cj.Tensor, factor: cj.f32, steps: int) -> None:
    sums = [LINE(factor * index) for index in range(SUMS)]
    for _ in range(steps):
        sums = [total * factor + factor for total in sums]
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


def seconds_in_turns(functions: list[Callable], threads: int) -> list[tuple[float, ...]]:
    def turn(function: Callable) -> float:
        if threads > 1:
            wait_for_idle_threads()
        return best_seconds(function)

    return list(zip(*[list(map(turn, functions)) for _ in range(ROUNDS)], strict=True))


def rivals(name: str, args: tuple) -> list[Callable]:
    """NumPy's call, then PyTorch's if it is installed and takes the arrays."""
    found = [partial(np.matmul, *args) if name == "matmul" else partial(getattr(args[0], args[1]), args[2])]
    given = [arg for arg in args if isinstance(arg, np.ndarray)]
    if find_spec("torch") and all(x.dtype == given[0].dtype and x.dtype.char in "fd" for x in given):
        torch = import_module("torch")
        tensors = list(map(torch.from_numpy, given))
        function = "matmul" if name == "matmul" else {"min": "amin", "max": "amax"}.get(args[1], args[1])
        found.append(partial(getattr(torch, function), *tensors, *args[2:]))
    return found


class Result(NamedTuple):
    over_numpy: float
    over_torch: float
    of_roofline: float
    seconds: float
    choice: str
    groups: list[str]


def measure(call: str, threads: int, peak: float) -> Result | None:
    """None if the cores were not ours: a library that waits for a missing thread looks 100 times slower than it is."""
    parsed = parse_call(call)
    tunables = getattr(cubeops, parsed.op.removeprefix("cubeops."))
    args, _ = make_arguments(tunables, parsed, on_gpu=False, seed=0)
    ours, others = partial(tunables, *args), rivals(tunables.name, args)
    got, want = ours(), others[0]().astype(np.float64)
    tolerance = (2e-2 if args[0].itemsize == 2 else 1e-3) * (got.dtype.kind in "fV")
    if not np.allclose(got.astype(np.float64), want, rtol=0, atol=tolerance * np.abs(want).max()):
        sys.exit(f"{call} differs from NumPy")

    size = got.nbytes + sum(arg.nbytes for arg in args if isinstance(arg, np.ndarray))
    reads, repeats = zip(*readers(size, threads), strict=True)
    multiply, flops = multiplier(threads)
    *turns, at_peak = seconds_in_turns([ours, *others, *reads, multiply], threads)
    if flops / max(at_peak) < LEAST_SHARE_OF_PEAK * peak:
        return None
    seconds, *rest = map(min, turns)
    roofline = min(taken / times for taken, times in zip(rest[len(others) :], repeats, strict=True))
    groups = [tunables.name]
    if tunables is cubeops.matmul:
        roofline = max(roofline, 2 * got.size * args[0].shape[-1] * max(got.itemsize // 4, 1) / peak)
        groups += ["matmul of 2 to 32 rows"] * (args[0].ndim > 1 and 2 <= args[0].shape[-2] <= 32)
    else:
        groups += [f"reduce of over {LARGE_BYTES >> 20} MiB"] * (size > LARGE_BYTES)
    choice = tunables.choice(*args)
    chosen = " ".join([choice.tunable, *map(str, choice.config.values())])
    over_torch = rest[1] / seconds if len(others) > 1 else math.nan
    return Result(rest[0] / seconds, over_torch, roofline / seconds, seconds, chosen, groups)


def report(calls: list[str], threads: int) -> None:
    multiply, flops = multiplier(threads)
    peak, groups = flops / min(best_seconds(multiply) for _ in range(20)), defaultdict(list)
    bandwidth = max(
        2 * LARGE_BYTES * times / best_seconds(run) for run, times in readers(2 * LARGE_BYTES, threads) * ROUNDS
    )
    print(f"\nThreads: {threads}. Peak {peak / 1e9:.0f} GFLOP/s in f32, memory {bandwidth / 1e9:.0f} GB/s")
    print(f"{'call':58} {'ours us':>9} {'x NumPy':>8} {'x PyTorch':>9} {'roofline':>8}  choice")
    for call in calls:
        if not (found := measure(call, threads, peak) or measure(call, threads, peak)):
            print(f"{call.removeprefix('cubeops.'):58} left out: the machine is busy", flush=True)
            continue
        ratios = f"{found.over_numpy:8.2f} {found.over_torch:9.2f} {found.of_roofline:8.0%}"
        print(f"{call.removeprefix('cubeops.'):58} {found.seconds * 1e6:9.1f} {ratios}  {found.choice}", flush=True)
        for group in found.groups:
            groups[group].append(found[:3])
    print(f"\n{'geometric mean (lowest)':38} {'x NumPy':>12} {'x PyTorch':>12} {'roofline':>12}")
    for group, results in groups.items():
        numpy, torch, shares = zip(*results, strict=True)
        cells = summary(numpy, ".2f"), summary(torch, ".2f"), summary(shares, ".0%")
        print(f"{f'{group}, {len(results)} calls':38}", *(f"{cell:>12}" for cell in cells))


def summary(ratios: tuple[float, ...], style: str) -> str:
    known = [ratio for ratio in ratios if not math.isnan(ratio)]
    return f"{geometric_mean(known):{style}} ({min(known):{style}})" if known else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("calls", nargs="?", type=Path, default=Path(__file__).with_name("models.toml"))
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, usable_cores(1)}))
    parser.add_argument("--out", type=Path, default=Path("results/models"), help="of the sweep, which resumes")
    parser.add_argument("--untuned", action="store_true", help="time the default variants, and sweep nothing")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        calls = [str(call) for _, call in read_calls(options.calls)]
    except cf.BadInput as error:
        sys.exit(str(error))
    if options.child:
        cf.load(None if options.untuned else options.out / "tune.msgpack")
        return report(calls, available_threads())
    for threads in map(str, options.threads):
        sweep = "sweep", options.calls, "--out", options.out, "--device=cpu", "--skip=vendor", "--threads", threads
        status = 0 if options.untuned else subprocess.call([sys.executable, "-m", "cubefarm", *sweep], stdout=2)
        # The libraries read their number of threads as they load, so each number gets a process.
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, threads)
        if status := status or subprocess.call([sys.executable, *sys.argv, "--child"], env=environment):
            sys.exit(status)


if __name__ == "__main__":
    main()
