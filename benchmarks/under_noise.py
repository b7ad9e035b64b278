"""Do sweeps and checks hold up beside a busy neighbour? It streams through memory on the last core.

python benchmarks/under_noise.py picks [--runs 10]     repeated sweeps of cubeops.matmul, judged without the neighbour
python benchmarks/under_noise.py check [--runs 100]    check --base on a harmless edit, and on a 10% slowdown
python benchmarks/under_noise.py gains [--runs 1]      the gains that `make sweep` reports, judged without the neighbour
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"  # else its idle threads spin under the next variant

import numpy as np
from threadpoolctl import threadpool_limits

import cubeops
from cubefarm.backends import backend_named
from cubefarm.calls.parse import parse_call
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.store.cache import Cache
from cubefarm.store.journal import Journal
from cubejit.cpu import host

NEIGHBOUR = "import numpy as np\nx = np.ones(1 << 22)\nwhile True: x += 1"
SHAPES = (96, 640), (640, 1536)
JUDGED = 12
GPT2, MOST_ERROR = Path(__file__).resolve().with_name("gpt2.toml"), 0.2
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


def on_one_thread():
    os.environ.update(CUBEJIT_THREADS="1", OPENBLAS_NUM_THREADS="1")
    threadpool_limits(1)


def picks(runs):
    on_one_thread()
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
    on_one_thread()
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


def gains(runs):
    for run in range(runs):
        with busy_neighbour():
            cubefarm("sweep", str(GPT2), "--device", "cpu", "--out", f"out{run}").check_returncode()
        entries = [entry for entry in Cache.read(f"out{run}/tune.msgpack").entries() if entry.gain]
        errors = {}
        for entry in entries:
            if not entry.doubtful:
                errors[f"{entry.call} on {entry.device.threads}"] = entry.gain / quiet_gain(entry) - 1
        for name, error in errors.items():
            if abs(error) > MOST_ERROR:
                print(f"{error:+7.1%} {name}")
        sizes = sorted(map(abs, errors.values()))
        print(
            f"{len(entries)} gains, {len(entries) - len(errors)} marked as noisy. Of the rest, "
            f"{sum(size > MOST_ERROR for size in sizes)} are off by over {MOST_ERROR:.0%}; "
            f"the median by {statistics.median(sizes):.1%}, and the worst by {sizes[-1]:.1%}",
            flush=True,
        )


def quiet_gain(entry):
    """Of its choice over the default, by the wall clock."""
    op, call, choice = getattr(cubeops, entry.op.partition(".")[2]), parse_call(entry.call), entry.choices[0]
    args, kwargs = GeneratedInputs(op, backend_named("cpu")).make(CaseId(call), 0)
    runs = [partial(op.bound(variant), *args, **kwargs) for variant in (op.defaults("cpu")[0], choice.variant)]
    host.thread_limit.set(entry.device.threads)
    threadpool_limits(entry.device.threads)
    ratios, end = [], time.monotonic() + 0.3
    while len(ratios) < 5 or time.monotonic() < end:
        default, chosen = (min(timeit.repeat(run, number=1, repeat=2)) for run in runs)
        ratios.append(default / chosen)
    return statistics.median(ratios)


STUDIES = {"picks": (picks, 10), "check": (check, 100), "gains": (gains, 1)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        study, usual_runs = STUDIES[options.study]
        study(options.runs or usual_runs)
