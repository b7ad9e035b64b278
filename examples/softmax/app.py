"""An application: it loads the cache and calls the set. It never tunes, and needs neither Ray nor a compiler."""

import argparse
from importlib import import_module

import numpy as np
from softmax import numpy_softmax, softmax

import cubefarm as cf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cache", nargs="?", default="out/tune.msgpack")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
options = parser.parse_args()
xp = import_module("cupy" if options.device == "cuda" else "numpy")

cf.load(options.cache)

# The first shape was swept, the second shares its key, and the third is new.
for shape in [(1024, 128), (1000, 128), (1000, 77)]:
    x = xp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))
    assert xp.allclose(softmax(x), numpy_softmax(x), rtol=1e-4)
    print(shape, softmax.choice(x))
