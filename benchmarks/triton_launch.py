"""What a served launch costs on the host, beside a hit in Triton's own autotuner.

    python benchmarks/triton_launch.py

The kernels are recorded and swept in Triton's interpreter. Then the layer under the autotuner is replaced by a
function that does nothing, since it is the same on both sides. The two sides take turns in one process.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl

import cubefarm as cf

CONFIGS = [triton.Config({"BLOCK": block}) for block in (64, 128)]


def tie(run, quantiles):
    return [1.0] * len(quantiles)


@triton.autotune(CONFIGS, key=["n"], do_bench=tie)
@triton.jit
def small(x, out, n, BLOCK: tl.constexpr):
    pass


@triton.autotune(CONFIGS, key=["H", "K", "V"], do_bench=tie)
@triton.jit
def large(
    q, k, v, g, h, do, dh, dq, offsets, scale, T, B, H: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    GATED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    pass


def launches() -> dict[str, tuple]:
    x = torch.ones(1, 8, 2, 16)
    named = {name: x.clone() for name in ("q", "k", "v", "g", "h", "do", "dh", "dq")}
    named |= {"offsets": None, "scale": 0.25, "T": 8, "B": 1, "H": 2, "K": 16, "V": 16, "GATED": True}
    return {
        "3 arguments by position": (small, (x, x.clone(), 256), {}),
        "16 arguments by name, 8 of them tensors": (large, (), named),
    }


def compare() -> None:
    own_run = triton.runtime.Autotuner.run
    cf.attach_triton()
    cf.load("out")
    for name, (kernel, args, kwargs) in launches().items():
        kernel.fn.run = lambda *args, **kwargs: None
        runs = [partial(run, kernel, *args, grid=(1,), warmup=False, **kwargs) for run in (own_run, type(kernel).run)]
        rounds = [[timeit.timeit(run, number=2000) / 2000 for run in runs] for _ in range(30)]
        theirs, ours = (min(side) * 1e6 for side in zip(*rounds, strict=True))
        print(f"{name}: Triton's hit {theirs:.2f} µs, served {ours:.2f} µs, {ours / theirs:.2f}x")
    assert not cf.stats()["misses"]


if sys.argv[1:] == ["--record"]:
    for kernel, args, kwargs in launches().values():
        kernel[(1,)](*args, **kwargs)
else:
    with tempfile.TemporaryDirectory() as scratch:
        script, cubefarm = os.path.abspath(__file__), [sys.executable, "-m", "cubefarm"]
        os.chdir(scratch)
        subprocess.run([*cubefarm, "run", "--record", "calls.txt", sys.executable, script, "--record"], check=True)
        subprocess.run([*cubefarm, "sweep", "calls.txt", "--out", "out", "--device", "cpu"], check=True, stdout=2)
        compare()
