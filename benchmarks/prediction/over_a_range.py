"""How close a prediction comes to tuning, on sizes that a sweep of a range did not time.

    python benchmarks/prediction/over_a_range.py FOLDER [moe] [matmul]

Each set is swept on 24 sizes of 1 to 2,048, and then on 50 others, on one thread. On each of the 50, the predicted
choice, the nearest swept size's and the default are timed in turns with that size's own. FOLDER keeps the sweeps.
"""

import json
import math
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean, median

import cubefarm as cf
from cubefarm.backends import backend_named
from cubefarm.calls.parse import parse_call
from cubefarm.declare.project import find_set, search_in
from cubefarm.declare.tunable import Variant
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.runtime import state
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.prediction import NoPrediction
from cubefarm.store.cache import Cache

HERE = Path(__file__).resolve().parent
SETS = {
    "moe": (
        HERE.parent.parent / "examples/moe",
        "moe.fused_experts(f32[m, 192], f32[8, 320, 192], f32[8, 192, 160], f32[m, 2], i32[m, 2], f32[m, 192])",
    ),
    "matmul": (HERE, "user_matmul.matmul(f32[m, 384], f32[384, 288])"),
}
LARGEST, SWEPT, UNSEEN, GOAL = 2048, 24, 50, 1.04
TURNS, SECONDS_A_TURN = 9, 0.002
SWEEPS_ENVIRONMENT = dict(os.environ)


def sweep(source: Path, call: str, settings: str, out: Path) -> dict[int, Variant]:
    """The winner at each size."""
    file = out.with_suffix(".toml")
    file.write_text(f"[[sweep]]\ncall = {json.dumps(call)}\n{settings}\n")
    command = [sys.executable, "-m", "cubefarm", "sweep", file, "--out", out, "--device", "cpu", "--threads", "1"]
    subprocess.run(command, cwd=source, env=SWEEPS_ENVIRONMENT, check=True, stdout=sys.stderr)
    return {int(entry.numbers[0]): entry.choices[0].variant for entry in Cache.read(out).entries()}


def other_sizes(swept: set[int]) -> list[int]:
    """Evenly spread in their logarithm, as far as the small ones last."""
    rng, sizes = random.Random(0), set[int]()
    while len(sizes) < UNSEEN:
        sizes |= {round(LARGEST ** rng.random())} - swept
    return sorted(sizes)


def prediction(op: cf.TunableSet, args: tuple) -> Variant | None:
    """Asks the model itself, since a choice for the call's key would come before it."""
    if predictor := state.loaded().predictor(op):
        with suppress(NoPrediction):
            return predictor.candidates(op, LiveCall.of(op, args, {}))[0].variant
    return None


def times(op: cf.TunableSet, variants: list[Variant], args: tuple) -> list[float]:
    """The median of each one's turns, on this thread's clock, which stops while other programs run."""
    runs = {variant.identity: op.bound(variant) for variant in variants}
    samples: dict[str, list[float]] = {identity: [] for identity in runs}
    for _ in range(TURNS if len(runs) > 1 else 1):
        for identity, run in runs.items():
            start, count = time.thread_time(), 0
            while time.thread_time() - start < SECONDS_A_TURN:
                run(*args)
                count += 1
            samples[identity].append((time.thread_time() - start) / count)
    return [median(samples[variant.identity]) for variant in variants]


def measure(name: str, folder: Path) -> float:
    source, call = SETS[name]
    ranged, tuned = folder / f"{name}-range", folder / f"{name}-tuned"
    swept = sweep(source, call, f'm = "1..{LARGEST}"\nsizes = {SWEPT}', ranged)
    unseen = other_sizes(set(swept))
    if not tuned.exists():
        shutil.copytree(ranged, tuned)  # so that each size's own search starts from the best that is known
    own = sweep(source, call, f"m = {unseen}", tuned)

    search_in((str(source),))
    op = find_set(call.partition("(")[0])
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    cf.load(ranged)
    untuned = op.defaults("cpu")[0]
    rows, predictions = [], 0
    for size in unseen:
        args, _ = GeneratedInputs(op, backend_named("cpu")).make(CaseId(parse_call(call, {"m": size})), 0)
        choice = prediction(op, args)
        predictions += choice is not None
        nearest = swept[min(swept, key=lambda other: abs(math.log(other / size)))]
        best, *others = times(op, [own[size], choice or untuned, nearest, untuned], args)
        rows.append([seconds / best for seconds in others])
    predicted, nearest_ratio, default = map(geometric_mean, zip(*rows, strict=True))
    print(
        f"{name}: time over the size's own choice: predicted {predicted:.3f}, nearest size {nearest_ratio:.3f}, "
        f"default {default:.3f}; {predictions} of {UNSEEN} choices came from the model"
    )
    return predicted


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(SETS):
        sys.exit(__doc__)
    os.environ["CUBEJIT_THREADS"] = "1"  # a model serves only the threads that it was timed on
    results = Path(sys.argv[1]).resolve()
    results.mkdir(parents=True, exist_ok=True)
    sys.exit(max([measure(name, results) for name in sys.argv[2:] or SETS]) > GOAL)
