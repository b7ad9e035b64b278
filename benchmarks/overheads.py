"""What cubefarm adds to an application, and to a bare Ray.

python benchmarks/overheads.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import cubefarm as cf
import cubeops
from cubefarm.cache import Cache

OPS = """
import cubefarm as cf
op = cf.TunableSet("op", key=lambda a, b: (a.dtype, cf.anchor(len(a))), reference=lambda a, b: a)
op.tunable(lambda a, b, *, n: a, name="first", space={"n": [1, 2]})
"""
BARE_RAY = "from cubefarm.engine.connect import embedded_ray\nwith embedded_ray(2, 0): pass"
LOAD = """
import resource, sys, time, cubefarm as cf
before, start = resource.getrusage(0).ru_maxrss, time.perf_counter()
cf.load(sys.argv[1])
print(time.perf_counter() - start, (resource.getrusage(0).ru_maxrss - before) / 1024)
"""
IMPORT = "import time, numpy; start = time.perf_counter(); import cubeops; print(time.perf_counter() - start)"


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def seconds_of(*arguments):
    start = time.perf_counter()
    python(*arguments)
    return time.perf_counter() - start


def microseconds(*statements, **names):
    """Of each, timed in turn."""
    rounds = [[timeit.timeit(each, globals=names, number=20_000) for each in statements] for _ in range(15)]
    return [statistics.median(times) / 20_000 * 1e6 for times in zip(*rounds, strict=True)]


def main():
    Path("ops.py").write_text(OPS)
    Path("one.txt").write_text("ops.op(f32[8, 8], f32[8, 8])")
    Path("matmul.txt").write_text("cubeops.matmul(f32[8, 8], f32[8, 8])")
    sweep = ["-m", "cubefarm", "sweep", "--device", "cpu", "--out"]
    runs = [(seconds_of("-c", BARE_RAY), *(seconds_of(*sweep, f"{n}", "one.txt") for _ in range(2))) for n in range(5)]
    bare, first, again = map(statistics.median, zip(*runs, strict=True))
    print(f"one trivial call: {first:.2f} s; the embedded Ray alone: {bare:.2f} s; nothing left to do: {again:.2f} s")

    python(*sweep, "0", "matmul.txt")
    sys.path.insert(0, ".")
    from ops import op

    cf.load("0/tune.msgpack", on_miss="error")
    a, b = np.ones((2, 8, 8), np.float32)
    names = {
        "a": a,
        "b": b,
        "op": op,
        "first": op.tunables["first"].function,
        "ours": cubeops.matmul,
        "numpy": np.matmul,
    }
    tuned, direct, ours, numpy = microseconds("op(a, b)", "first(a, b, n=1)", "ours(a, b)", "numpy(a, b)", **names)
    print(f"a tuned call: {tuned - direct:.2f} us more than its tunable")
    print(f"8x8 matmul: {ours:.2f} us, {ours / numpy:.2f}x numpy.matmul's {numpy:.2f} us")
    print(
        f"import cubeops: {statistics.median(float(python('-c', IMPORT)) for _ in range(9)) * 1e3:.0f} ms after NumPy"
    )

    cache = Cache.read("0/tune.msgpack")
    entry = next(entry for entry in cache.entries() if entry.op == "cubeops.matmul")
    many = (entry._replace(call=f"{entry.call}{n}", arguments=f"{entry.arguments}{n}") for n in range(10_000))
    Cache.of(many, cache.binaries).write(Path("large.msgpack"))
    seconds, megabytes = map(float, min(python("-c", LOAD, "large.msgpack").split() for _ in range(5)))
    print(f"loading 10,000 entries: {seconds * 1e3:.0f} ms, {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
