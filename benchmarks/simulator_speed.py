"""How long the simulator takes for a 256 x 256 x 256 tensor-core matmul, from an empty binary cache and again."""

import os
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np

import cubejit as cj

EXAMPLES = Path(__file__).parents[1] / "examples/tensor_cores"


def main():
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 256, 256)).astype(np.float16)
    want = a.astype(np.float32) @ b.astype(np.float32).T
    for name, target in ("ampere", "sm_80"), ("hopper", "sm_90a"):
        matmul, seconds = runpy.run_path(str(EXAMPLES / f"{name}.py"))["matmul"], []
        for _ in range(2):
            out, start = np.zeros_like(a), time.perf_counter()
            with cj.simulate(target):
                matmul(a, b, out)
            seconds.append(time.perf_counter() - start)
            assert (out == want).all()
        print(f"{name}: {seconds[0]:.2f} s with compiling, {seconds[1]:.2f} s without")
    print("The first figure includes the simulator itself, which is compiled once for all kernels.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cold:
        os.environ["CUBEJIT_CACHE_DIR"] = cold
        main()
