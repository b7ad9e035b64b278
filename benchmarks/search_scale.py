"""What the search costs on a million configs: set-up, time for each proposal, and memory.

OPENBLAS_NUM_THREADS=1 python benchmarks/search_scale.py [--trials 2000] [--batch 4]
"""

import argparse
import itertools
import math
import multiprocessing
import resource
import time

from cubefarm.search import Search
from cubefarm.space import Config, Space

GRID = {name: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32] for name in "abcdef"}
BEST = (2, 4, 12, 8, 3, 16)
RELATED = 6
RELATED_TRIALS = 160


def seconds(config: Config, shift: int = 0) -> float:
    """A bowl whose parameters interact, with 1 at its bottom. Related searches see it shifted."""
    gaps = [math.log2(config[name] / best) + shift / 8 for name, best in zip(GRID, BEST, strict=True)]
    return 1 + sum(gap**2 + (gap + other) ** 2 for gap, other in zip(gaps, gaps[1:] + gaps[:1], strict=True)) / 10


def run(search: Search, trials: int, batch: int, shift: int = 0) -> list[tuple[Config, float]]:
    history: list[tuple[Config, float]] = []
    while len(history) < trials:
        for config in search.ask(batch):
            history.append((config, seconds(config, shift)))
            search.tell(*history[-1])
    return history


def measure(listed: bool, warm: bool, trials: int, batch: int) -> str:
    prior = [run(Search(Space(GRID)), RELATED_TRIALS, batch, shift + 1) for shift in range(RELATED if warm else 0)]
    rows = itertools.product(*GRID.values())
    configs = [dict(zip(GRID, row, strict=True)) for row in rows] if listed else Space(GRID)
    start = time.perf_counter()
    search = Search(configs, prior)
    ready = time.perf_counter()
    history = run(search, trials, batch)
    each = (time.perf_counter() - ready) / len(history)
    found = next((count for count, (_, taken) in enumerate(history, 1) if taken == 1), "never")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"{'list' if listed else 'Space':5} {'warm' if warm else 'cold'}: set-up {ready - start:.2f} s, "
        f"{each * 1e3:.2f} ms a proposal, peak {megabytes:.0f} MB, optimum at trial {found}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=4)
    options = parser.parse_args()
    # A process for each case, so that its peak memory is its own.
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for listed, warm in itertools.product((False, True), repeat=2):
            print(pool.apply(measure, (listed, warm, options.trials, options.batch)), flush=True)


if __name__ == "__main__":
    main()
