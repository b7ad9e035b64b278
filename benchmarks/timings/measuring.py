"""Clocks, and the table that they fill."""

import subprocess
import sys
import time
from pathlib import Path

from cubefarm.util.text import duration

_SHORTEST_SAMPLE = 2e-4

OPS = """
import cubefarm as cf
op = cf.TunableSet("op", key=lambda a, b: (a.dtype, cf.anchor(len(a))), reference=lambda a, b: a)
op.tunable(lambda a, b, *, n: a, name="first", space={"n": [1, 2]})
"""
SWEEP = "sweep", "calls.txt", "--device", "cpu", "--out"


class Table:
    """Markdown, printed as it grows."""

    def __init__(self):
        print("| what | cubefarm | beside | its time | ratio |\n|---|--:|---|--:|--:|")

    def add(self, what, ours, peer, theirs):
        print(f"| {what} | {duration(ours)} | {peer} | {duration(theirs)} | {ours / theirs:.2f} |", flush=True)

    def race(self, what, ours, peer, theirs, seconds=0.3):
        ours_seconds, their_seconds = least(ours, theirs, seconds=seconds)
        self.add(what, ours_seconds, peer, their_seconds)


def once(run, times=1):
    start = time.perf_counter()
    for _ in range(times):
        run()
    return (time.perf_counter() - start) / times


def least(*runs, seconds=0.3):
    """The least time of each. They take turns for about `seconds`, after a first run that may compile."""
    first = list(map(once, runs))
    found, end = list(map(once, runs)), time.perf_counter() + seconds
    while time.perf_counter() < end:
        found = [min(best, once(run, int(_SHORTEST_SAMPLE / best) + 1)) for run, best in zip(runs, found, strict=True)]
    return list(map(min, first, found))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


def cubefarm(*arguments):
    return python("-m", "cubefarm", *arguments)


def write_calls(count):
    """Of a set that does no work, so that a sweep's time is all its own."""
    Path("ops.py").write_text(OPS)
    Path("calls.txt").write_text("".join(f"ops.op(f32[{8 + row}, 8], f32[8, 8])\n" for row in range(count)))
