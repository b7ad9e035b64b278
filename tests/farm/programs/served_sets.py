"""Sets whose fast variant is right only on calls like those that a sweep makes."""

import ctypes
import os
import subprocess
import time

import numpy as np

import cubefarm as cf


def with_slow_default(name, right, **options):
    def default(*args, **kwargs):
        time.sleep(0.002)
        return right(*args, **kwargs)

    default.__wrapped__ = right
    op = cf.TunableSet(name, **{"key": lambda x, *rest, **more: cf.anchor(len(x))} | options)
    op.tunable(default, name="default")
    return op


def shift_right(x, out):
    out[:] = np.roll(x, 1)


shift = with_slow_default("shift", shift_right)


@shift.tunable
def two_copies(x, out):
    out[1:] = x[:-1]
    out[0] = x[-1]


def square_into(x, out):
    np.multiply(x, x, out=out)


square = with_slow_default("square", square_into)
square.tunable(square_into, name="direct")


def aligned_down(x, alignment):
    """What a kernel with aligned loads would read."""
    return x if x.ctypes.data % alignment == 0 else np.roll(x, 1)


def placed(x, offset):
    """A copy that starts `offset` bytes past a multiple of 256."""
    raw = np.empty(x.nbytes + 256, "u1")
    copy = raw[(offset - raw.ctypes.data) % 256 :][: x.nbytes].view(x.dtype)
    copy[:] = x
    return copy


anywhere = with_slow_default("anywhere", lambda x: -x)
anywhere.tunable(lambda x: -x, name="fast")
by_16 = with_slow_default("by_16", lambda x: -x)
by_16.tunable(lambda x: -aligned_down(x, 16), name="fast")
by_inputs = with_slow_default("by_inputs", lambda x: -x, inputs=lambda x: (placed(x, 0),))
by_inputs.tunable(lambda x: -aligned_down(x, 64), name="fast")
by_option = with_slow_default("by_option", lambda x: -x, alignment=128)
by_option.tunable(lambda x: -aligned_down(x, 128), name="fast")

offset = with_slow_default("offset", lambda x, by, mode="add", eps=0.0: (x + by if mode == "add" else x - by) + eps)
offset.tunable(lambda x, by, mode="add", eps=0.0: x.astype("f4") + by, name="fast")
baked = with_slow_default("baked", lambda x, by: x + by)
baked.tunable(lambda x, by: x + 0.5, name="fast")

product = with_slow_default("product", lambda x, w: x @ w)
product.tunable(lambda a, b: a @ b.ravel("K").reshape(b.shape[::-1]).T, name="fast")  # b must be transposed

one_file = with_slow_default("one_file", lambda x: -x, inputs=lambda x: (np.linspace(1, 2, 256, dtype="f4"),))
one_file.tunable(lambda x: -x * (len(x) == 256), name="fast")

means = with_slow_default("means", lambda x: x.mean())
means.tunable(lambda x: np.asarray(x).mean(), name="fast")

by_buffer = with_slow_default("by_buffer", lambda x: -x)
by_buffer.tunable(lambda x: -np.asarray((ctypes.c_float * len(x)).from_buffer(x)), name="fast")

unbounded = with_slow_default("unbounded", lambda x: -x, key=lambda x: "any size")
unbounded.tunable(lambda x: -x, name="fast")


def add_to(total, x):
    total += x


fragile = with_slow_default("fragile", add_to)


@fragile.tunable
def builds_itself(total, x):
    total[:1] += x[:1]
    if os.environ.get("COMPILER_IS_BROKEN"):
        raise subprocess.CalledProcessError(1, "c++")
    total[1:] += x[1:]


self_timed = cf.TunableSet("self_timed")


@self_timed.tunable(space={"reported": [3.0, 1.0, 2.0]})
def reports(x, reported):
    time.sleep(0.001 / reported)
    cf.report_time(reported)
    return -x


transposed = with_slow_default("transposed", lambda x: x.T.copy() * 2)
transposed.tunable(lambda x: (x * 2).T, name="strided")
