"""Times each swept cubeops call against NumPy, interleaved, on one thread each.

python benchmarks/cubeops_cpu.py [results/tune.msgpack]
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

# OpenBLAS reads these as it loads. The first two would hold it to another processor's kernels.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", CUBEJIT_THREADS="1")

import numpy as np  # noqa: E402

import cubefarm as cf  # noqa: E402
import cubeops  # noqa: E402
from cubefarm.bench.inputs import make_arguments  # noqa: E402
from cubefarm.cache import Cache  # noqa: E402
from cubefarm.notation import parse_call  # noqa: E402

ROUNDS, SECONDS_A_SAMPLE = 15, 0.002


def with_numpy(name: str, args: tuple) -> Callable:
    return partial(np.matmul, *args) if name == "matmul" else partial(getattr(args[0], args[1]), args[2])


def sample(function: Callable, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats


def interleaved_seconds(*functions: Callable) -> list[float]:
    """The best of several rounds for each: other work on the machine only ever adds time."""
    repeats = [max(1, round(SECONDS_A_SAMPLE / sample(function, 2))) for function in functions]
    rounds = [list(map(sample, functions, repeats)) for _ in range(ROUNDS)]
    return [min(samples) for samples in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", nargs="?", default="results/tune.msgpack")
    path = parser.parse_args().cache
    try:
        cf.load(path)
    except cf.BadInput as error:
        sys.exit(f"{error}; `make sweep` writes a cache")
    calls = {entry.call: entry.set_name for entry in Cache.read(path).entries() if entry.op.startswith("cubeops.")}
    ratios: dict[str, list[float]] = defaultdict(list)
    print(f"{'call':66} {'NumPy us':>9} {'ours us':>9} {'ratio':>6}  choice")
    for call, name in calls.items():
        tunables = getattr(cubeops, name)
        args, kwargs = make_arguments(tunables, parse_call(call), on_gpu=False, seed=0)
        ours, numpys = partial(tunables, *args, **kwargs), with_numpy(name, args)
        want = numpys().astype(np.float64)
        tolerance = 1e-4 if args[0].itemsize > 2 else 2e-2
        np.testing.assert_allclose(ours().astype(np.float64), want, atol=tolerance * np.abs(want).max(), err_msg=call)
        our_time, numpy_time = interleaved_seconds(ours, numpys)
        ratio, choice = numpy_time / our_time, tunables.choice(*args, **kwargs)
        ratios[name].append(ratio)
        if name == "matmul" and args[0].ndim == 2 and 2 <= len(args[0]) <= 32:
            ratios["matmul of 2 to 32 rows"].append(ratio)
        chosen = " ".join([choice.tunable, *map(str, choice.config.values())]) if choice.tuned else "untuned"
        print(f"{call:66} {numpy_time * 1e6:9.1f} {our_time * 1e6:9.1f} {ratio:6.2f}  {chosen}", flush=True)
    for group, found in ratios.items():
        mean = geometric_mean(found)
        print(f"{group}: {mean:.2f}x NumPy in geometric mean over {len(found)} calls, lowest {min(found):.2f}x")


if __name__ == "__main__":
    main()
