"""Do sweeps and checks hold up beside a busy neighbour? It streams through memory on the last core.

python benchmarks/under_noise.py picks [--runs 10]     repeated sweeps of cubeops.matmul, judged without the neighbour
python benchmarks/under_noise.py check [--runs 100]    check --base on a harmless edit, and on a 10% slowdown
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

os.environ.update(CUBEJIT_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

import cubeops
from cubefarm.store.cache import Cache
from cubefarm.store.journal import Journal

NEIGHBOUR = "import numpy as np\nx = np.ones(1 << 22)\nwhile True: x += 1"
SHAPES = (96, 640), (640, 1536)
JUDGED = 12
OPS = """
import numpy as np
import cubefarm as cf
import cubejit as cj

smooth = cf.TunableSet("smooth", reference=lambda x: (x[1:] + x[:-1]) / 2)
kernel = cj.Source("smooth.cpp", "smooth")

@smooth.tunable
def native(x):
    y = np.empty(len(x) - 1, x.dtype)
    kernel.launch(y, x, len(y), PASSES)
    return y
"""
SOURCE = """
void smooth(float* y, const float* x, int n, int passes) {
    for (int pass = 0; pass < passes; pass++) {
        for (int i = 0; i < n; i++) y[i] = (x[i] + x[i + 1]) / 2;
        asm volatile("" ::: "memory");
    }
}
"""
SIZES = [20_000, 30_000, 45_000, 70_000, 100_000, 150_000, 220_000, 330_000, 500_000, 750_000]


@contextmanager
def busy_neighbour():
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as neighbour:
        os.sched_setaffinity(neighbour.pid, [max(os.sched_getaffinity(0))])
        try:
            yield
        finally:
            neighbour.kill()


def cubefarm(*arguments):
    return subprocess.run([sys.executable, "-m", "cubefarm", *arguments], capture_output=True, text=True)


def picks(runs):
    Path("calls.txt").write_text(f"cubeops.matmul({', '.join(f'f32{list(shape)}' for shape in SHAPES)})")
    sweep = ["sweep", "calls.txt", "--device", "cpu", "--out"]
    with busy_neighbour():
        for run in range(runs):
            cubefarm(*sweep, str(run)).check_returncode()
    chosen = [next(Cache.read(f"{run}/tune.msgpack").entries()).choices[0].variant for run in range(runs)]

    cubefarm(*sweep, "all", "--exhaustive").check_returncode()
    journal = Journal(Path("all/journal.msgpack"))
    timed = [outcome for batch in journal.batches(*journal.subjects()) for outcome in batch.outcomes if outcome.seconds]
    leaders = [outcome.variant for outcome in sorted(timed, key=lambda outcome: outcome.seconds)[:JUDGED]]
    variants = {str(v): cubeops.matmul.tunables[v.tunable].bound(v.config) for v in chosen + leaders}
    samples = {name: [] for name in variants}
    for _ in range(20):  # on new arrays each time, since where they lie matters too
        a, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in SHAPES)
        for _ in range(15):
            for name, variant in variants.items():
                variant(a, b)
                start = time.thread_time()
                variant(a, b)
                samples[name].append(time.thread_time() - start)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    behind = [medians[str(variant)] / min(medians.values()) - 1 for variant in chosen]
    for variant, gap in zip(chosen, behind, strict=True):
        print(f"{gap:6.1%} behind the best: {variant}")
    print(f"the best is {min(medians, key=medians.get)}")
    print(f"{sum(gap <= 0.03 for gap in behind)} of {runs} picks are within 3% of the best of {len(timed)} variants")


def check(runs):
    Path("ops.py").write_text(OPS.replace("PASSES", "100"))
    Path("smooth.cpp").write_text(SOURCE)
    Path("calls.txt").write_text("".join(f"ops.smooth(f32[{size + 1}])\n" for size in SIZES))
    cubefarm("sweep", "calls.txt", "--device", "cpu", "--out", "out").check_returncode()
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm Start"
    subprocess.run(git, shell=True, check=True)
    with busy_neighbour():
        for edit, passes in (("harmless edit", 100), ("one call of ten with 10% more work", 110)):
            results, seconds = Counter(), []
            for run in range(runs):
                slowed = SIZES[run % len(SIZES)]
                Path("ops.py").write_text(OPS.replace("PASSES", f"{passes} if len(y) == {slowed} else 100"))
                Path("smooth.cpp").write_text(f"{SOURCE}int unused{run};")
                start = time.monotonic()
                entries = json.loads(cubefarm("check", "out/tune.msgpack", "--base", "HEAD", "--json").stdout)[
                    "entries"
                ]
                seconds.append(time.monotonic() - start)
                for entry in entries:
                    results[
                        "slowed" if passes > 100 and f"[{slowed + 1}]" in entry["call"] else "other", entry["result"]
                    ] += 1
            counts = "; ".join(f"{which} calls: {count} {result}" for (which, result), count in sorted(results.items()))
            print(
                f"{edit}, {runs} runs of {statistics.median(seconds):.1f} s (at most {max(seconds):.1f}): {counts}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["picks", "check"])
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        picks(options.runs or 10) if options.study == "picks" else check(options.runs or 100)
