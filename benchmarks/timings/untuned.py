"""cubeops with no cache, against NumPy: every type in every layout, at random sizes."""

import itertools
import random
from functools import partial
from statistics import geometric_mean

import ml_dtypes
import numpy as np
from measuring import least

import cubeops
from cubefarm.backends.arrays.describe import describe

TYPES = ["f8", "f4", "f2", ml_dtypes.bfloat16, "i8", "u4", "i2", "i1", "u1", "?"]
OPERATIONS = ["sum", "prod", "mean", "min", "max", "argmin", "argmax"]
_COUNTS_FROM, _FLOOR = 100e-6, 0.8

sizes = random.Random()


def matmuls(table):
    def calls(scale):
        for dtype in TYPES:
            m, k, n = (round(scale ** (1 / 3) * sizes.uniform(120, 240)) for _ in range(3))
            new = partial(_array, dtype)
            yield new(m, k), new(k, n)
            yield new(m, k), new(n, k).T
            yield new(k, m).T, new(k, n)
            yield new(m, 2 * k)[:, ::2], new(k, n)[::-1]
            yield (square := new(m, k)), square.T
            yield new(6 * m, 6 * k), new(6 * k)
            yield new(3, 6 * k), new(6 * k, 6 * n)
            yield new(m * scale, 9, 14), new(m * scale, 14, 11)

    _compare(table, "matmul", cubeops.matmul, np.matmul, calls)


def reductions(table):
    def calls(scale):
        operations = itertools.cycle(sizes.sample(OPERATIONS, len(OPERATIONS)))
        for dtype in TYPES:
            m, n = (round(scale**0.5 * sizes.uniform(800, 1600)) for _ in range(2))
            x = _array(dtype, m, n)
            views = (
                (x, 1),
                (x, 0),
                (x.ravel(), 0),
                (x[::-1, ::2], 1),
                (x.reshape(m, 1, n), 1),
                (x.reshape(m, n, 1).T, 2),
            )
            for view, axis in (*views, (_array(dtype, m * n // 5, 5), 1), (_array(dtype, m * n // 5, 5), 0)):
                yield view, next(operations), axis

    with np.errstate(all="ignore"):
        _compare(table, "reduce", cubeops.reduce, lambda x, op, axis: getattr(x, op)(axis), calls)


def _array(dtype, *shape):
    """Products of these neither overflow nor become subnormal, which would time something else."""
    values = np.random.default_rng(0).uniform(-4, 4, shape)
    kind = np.dtype(dtype).kind
    return (
        values > 0
        if kind == "b"
        else values.astype("i1").astype(dtype)
        if kind in "iu"
        else (1 + values / 1e4).astype(dtype)
    )


def _compare(table, name, ours, theirs, calls):
    for size, scale in (("usual", 1), ("tenfold", 10)):
        timed = [
            (*least(partial(ours, *call), partial(theirs, *call), seconds=0.05), describe("", call, {}).arguments)
            for call in calls(scale)
        ]
        means = [geometric_mean(row[side] for row in timed) for side in (0, 1)]
        table.add(f"untuned `{name}`, {len(timed)} calls of {size} size: geometric mean", means[0], "NumPy", means[1])
        slowest = sorted((row for row in timed if row[0] > _COUNTS_FROM), key=lambda row: row[1] / row[0])
        for seconds, numpy_seconds, call in [row for row in slowest if row[1] < _FLOOR * row[0]] or slowest[:1]:
            table.add(f"the worst over 100 µs: `{call}`", seconds, "NumPy", numpy_seconds)
