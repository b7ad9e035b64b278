"""An application for the cache that `make sweep` writes: it runs each swept call, and compares it with NumPy.

python examples/gpt2_shapes.py [results/tune.msgpack] [--device cuda]
"""

import argparse
import sys
from importlib import import_module

import numpy as np

import cubefarm as cf
import cubeops

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("cache", nargs="?", default="results/tune.msgpack")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
options = parser.parse_args()
xp = import_module("cupy" if options.device == "cuda" else "numpy")
rng = np.random.default_rng(0)

cf.load(options.cache, on_miss="error")


def random(*shape):
    return rng.standard_normal(shape, np.float32)


def run(op, want, *args):
    args = [xp.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    got = op(*args)
    assert xp.allclose(got, xp.asarray(want), rtol=1e-4, atol=1e-5 * abs(want).max())
    print(op.name, *(getattr(arg, "shape", arg) for arg in args), "->", op.choice(*args).tunable)


layers = [random(768, 2304), random(768, 768), random(768, 3072), random(3072, 768), random(50257, 768).T]
for tokens in (1, 4, 16, 32, 128):
    for weight in layers:
        x = random(tokens, len(weight))
        run(cubeops.matmul, x @ weight, x, weight)
for tokens in (1, 16, 128):
    x, logits = random(tokens, 768), random(tokens, 50257)
    run(cubeops.reduce, x.mean(1), x, "mean", 1)
    run(cubeops.reduce, logits.argmax(1), logits, "argmax", 1)

assert "ray" not in sys.modules
print(cf.stats())
