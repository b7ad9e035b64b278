"""The CPU's matmuls of bf16 and bytes, which use its dot-product instructions. All answers are exact."""

import platform
import subprocess
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import cubeops

OTHER_PROCESSOR = Path(__file__).with_name("other_processor.py")
# The types, the tunable and its config, the layouts ("n" for dense rows, "t" for transposed), and sizes with one key.
CASES = [
    ("i1", "i1", "cpu_packed", {"lines": 2, "depth": 192}, "nt", [(29, 1023, 70), (17, 772, 128)]),
    ("i1", "i1", "cpu_streamed", {"lines": 2, "depth": 32}, "tn", [(15, 130, 101), (9, 133, 65)]),
    ("i1", "i1", "cpu_scaled_rows", {"streams": 4}, "nn", [(3, 99, 300), (4, 128, 511)]),
    ("i1", "i1", "cpu_dot_products", {"rows": 3, "columns": 8}, "nt", [(7, 601, 21), (5, 1024, 32)]),
    ("u1", "u1", "cpu_dot_products", {"rows": 4, "columns": 4}, "nn", [(37, 70, 3), (64, 127, 4)]),
    ("u1", "i1", "cpu_default", {}, "nt", [(1, 333, 19)]),
    ("bf16", "bf16", "cpu_packed", {"lines": 2, "depth": 192}, "nn", [(29, 511, 70), (17, 386, 128)]),
    ("bf16", "bf16", "cpu_scaled_rows", {"streams": 4}, "nn", [(2, 99, 300), (2, 128, 511)]),
    ("bf16", "bf16", "cpu_default", {}, "nt", [(1, 333, 19), (1, 512, 32)]),
]


def operands(left, right, m, k, n, layouts):
    return matrix(left, m, k, layouts[0], seed=0), matrix(right, k, n, layouts[1], seed=1)


def matrix(dtype, rows, columns, layout, seed):
    """It starts off any alignment. Integers take their whole range, and NaN lies between the rows of bf16."""
    if layout == "t":
        return matrix(dtype, columns, rows, "n", seed).T
    rng, shape = np.random.default_rng(seed), (rows, columns + 1)
    if dtype == "bf16":
        padded = rng.integers(-4, 5, shape).astype(ml_dtypes.bfloat16)
        padded[:, 0] = np.nan
    else:
        padded = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        padded[:2] = np.iinfo(dtype).min if dtype == "i1" else np.iinfo(dtype).max
    return padded[:, 1:]


def call(name, config, a, b):
    tunable = cubeops.matmul.tunables[name]
    options = {"out_dtype": "i32"} if a.dtype.kind in "iu" else {}
    return partial(tunable.bound(dict(tunable.default) | config), a, b, **options)


def check(left, right, name, config, layouts, sizes):
    for m, k, n in sizes:
        a, b = operands(left, right, m, k, n, layouts)
        if left == "bf16":
            a[-1, -1], b[-1] = np.inf, 1  # a zero that pads a word must not meet it
        got = call(name, config, a, b)()
        want = np.einsum("mk,kn", a.astype("f8"), b.astype("f8")).astype(got.dtype)
        np.testing.assert_array_equal(got.astype("f8"), want.astype("f8"), err_msg=f"{name} {left} {m} {k} {n}")


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case[:3]))
def test_on_this_processor(case):
    check(*case)


def test_threads_share_k_and_sums_wrap(five_threads):
    a = np.full((2, 300_001), -128, "i1")
    want = np.full((2, 2), 300_001 << 14).astype("i4")
    np.testing.assert_array_equal(cubeops.matmul(a, a.T, out_dtype="i32"), want, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["zen4", "alder-lake"])
def test_with_the_models_of_other_processors_instructions(processor):
    subprocess.run([sys.executable, OTHER_PROCESSOR, "run", processor], check=True)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86")
@pytest.mark.parametrize("processor", ["zen4", "cascade-lake", "skylake", "alder-lake"])
def test_the_default_uses_other_processors_instructions_without_spills(processor):
    subprocess.run([sys.executable, OTHER_PROCESSOR, "compile", processor], check=True)
