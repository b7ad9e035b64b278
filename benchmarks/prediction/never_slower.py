"""Whether a cache harms cubeops on shapes that it was not swept on.

    make sweep && python benchmarks/prediction/never_slower.py results

Each of 300 random f32 matmuls and reductions is checked against NumPy in f64. Then it is timed with the cache and
without it, in turns.
"""

import random
import sys
import time
from collections import Counter
from statistics import geometric_mean

import numpy as np

import cubefarm as cf
import cubeops

SHAPES, GOAL = 300, 1.05
MOST_MULTIPLIES = 4e8
TURNS, SECONDS_A_TURN = 7, 0.002
VALUES = np.random.default_rng(0).standard_normal(1 << 24, np.float32)


def size(rng: random.Random, low: int, high: int) -> int:
    """Even in its logarithm. Half are ragged, and half are multiples of 16."""
    drawn = round(low * (high / low) ** rng.random())
    return drawn if rng.random() < 0.5 or drawn < 16 else drawn // 16 * 16


def array(rng: random.Random, *shape: int) -> np.ndarray:
    count = int(np.prod(shape))
    start = rng.randrange(len(VALUES) - count + 1)
    return VALUES[start : start + count].reshape(shape).copy()


def random_call(rng: random.Random) -> tuple[cf.TunableSet, tuple]:
    """Of the swept forms, since no other gets a prediction."""
    batch = (size(rng, 2, 32),) if rng.random() < 0.25 else ()
    low, high = (16, 512) if batch else (64, 4096)
    m, k, n = size(rng, 1, 1024), size(rng, low, high), size(rng, low, high)
    if np.prod([*batch, m, k, n]) > MOST_MULTIPLIES or np.prod([*batch, m, k]) > len(VALUES):
        return random_call(rng)
    x = array(rng, *batch, m, k)
    if rng.random() < 0.3:
        operation = rng.choice(["max", "sum"] if batch else ["mean", "argmax"])
        return cubeops.reduce, (x, operation, x.ndim - 1 if rng.random() < 0.7 else rng.randrange(x.ndim))
    return cubeops.matmul, (x, array(rng, *batch, n, k).mT if rng.random() < 0.3 else array(rng, *batch, k, n))


def is_right(op: cf.TunableSet, args: tuple) -> bool:
    wide = args[0].astype("f8")
    want = wide @ args[1] if op is cubeops.matmul else getattr(wide, args[1])(axis=args[2])
    got = op(*args)
    return got.shape == want.shape and np.allclose(got, want, rtol=1e-4, atol=1e-4 * wide.shape[-1] ** 0.5)


def best_seconds(op: cf.TunableSet, args: tuple) -> float:
    """Of one turn. Other work on the machine only ever adds time."""
    op(*args)
    samples, end = [], time.perf_counter() + SECONDS_A_TURN
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        op(*args)
        samples.append(time.perf_counter() - start)
    return min(samples)


def main(cache: str) -> bool:
    rng = random.Random(0)
    calls = [random_call(rng) for _ in range(SHAPES)]
    cf.load(cache)
    sources = [op.choice(*args).source for op, args in calls]
    wrong = sum(not is_right(op, args) for op, args in calls)
    seconds = np.full((2, SHAPES), np.inf)
    for _ in range(TURNS):
        for best, loaded in zip(seconds, (cache, None), strict=True):
            cf.load(loaded)
            np.minimum(best, [best_seconds(*call) for call in calls], out=best)
    ratios = seconds[0] / seconds[1]
    print(f"{wrong} of {SHAPES} answers are wrong. Time with the cache over time without:")
    for source, count in [*Counter(sources).most_common(), ("all", SHAPES)]:
        own = [ratio for ratio, its in zip(ratios, sources, strict=True) if source in (its, "all")]
        figures = f"geometric mean {geometric_mean(own):.3f}, 90th percentile {np.percentile(own, 90):.3f}"
        print(f"  {source:10}{count:4} calls: {figures}, worst {max(own):.2f}")
    return not wrong and np.percentile(ratios, 90) <= GOAL


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
