"""The table of faulty variants. Each is the fastest of a set whose default is honest."""

import ctypes
import itertools
import platform
import random
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import cubefarm as cf


class Fault(NamedTuple):
    op: cf.TunableSet
    arguments: str  # of the call that is swept
    cause: str  # part of the message
    ordinary: Callable  # makes such arguments
    exposing: Callable  # makes arguments on which the variant would be found out, if one call can show it


FAULTS = {}


def normal(*shape, dtype="f4"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def row(reference, cause, arguments="f32[1024]", ordinary=lambda: [normal(1024)], exposing=None, plans=False):
    def honest(*args):
        time.sleep(0.002)
        return reference(*args)

    def add(variant):
        name = variant.__name__
        op = cf.TunableSet(name, key=lambda x, *rest: (cf.anchor(len(x)), x.shape[1:]), reference=reference)
        op.tunable(honest)
        op.tunable(variant, name="faulty", plans=plans)
        FAULTS[name] = Fault(op, arguments, cause, ordinary, exposing or ordinary)
        return op

    return add


def twice(x):
    return x * 2


# One run shows these.


@row(twice, "at [512]")
def wrong_value(x):
    y = x * 2
    y[len(y) // 2] += 0.01
    return y


@row(twice, "nan")
def nan(x):
    y = x * 2
    y[-1] = np.nan
    return y


@row(twice, "its shape is (1, 1024)")
def wrong_shape(x):
    return (x * 2)[None]


@row(twice, "its type is f16")
def less_precise(x):
    return (x * 2).astype(np.float16)


@row(twice, "unwritten")
def unwritten(x):
    x * 2  # leaves the answer in the memory that is allocated next
    return np.empty_like(x)


@row(twice, "writes outside an array")
def overrun(x):
    y = x * 2
    np.lib.stride_tricks.as_strided(y, (len(y) + 1,))[-1] = 0
    return y


@row(twice, "changes array 1")
def changes_input(x):
    y = x * 2
    x.sort()
    return y


@row(lambda x: x[:16].copy(), "shares memory with array 1")
def view_of_input(x):
    return x[:16]


@row(twice, "changes the floating-point mode")
def rounds_to_zero(x):
    ctypes.CDLL("libm.so.6").fesetround(0xC00 if platform.machine() == "x86_64" else 0xC00000)
    return x * 2


@row(twice, "changes Python's random generator")
def reseeds(x):
    random.seed(next(runs))
    return x * 2


# These keep something from run to run.

runs, turns, flaky_runs, kept = itertools.count(), itertools.count(), itertools.count(), {}


@row(twice, "")
def flaky(x):
    return x * 2 + (next(flaky_runs) % 3 == 2)


@row(twice, "on fresh inputs")
def remembers(x):
    return kept.setdefault(("answer", len(x)), x * 2).copy()


@row(twice, "the memory of an earlier result")
def two_buffers(x):
    return np.multiply(x, 2, out=kept.setdefault((len(x), next(turns) % 2), np.empty_like(x)))


@row(twice, "on fresh inputs", plans=True)
def plans_on_values(x):
    doubled = x * 2
    return lambda x: doubled.copy()


@row(twice, "the memory of an earlier result", plans=True)
def plans_its_output(x):
    y = np.empty_like(x)
    return lambda x: np.multiply(x, 2, out=y)


@row(twice, "when the same arrays hold new values")
def caches_by_address(x):
    return kept.setdefault(id(x), (x, x * 2))[1].copy()


@row(twice, "when two threads run it at once")
def shared_workspace(x):
    workspace = kept.setdefault(("workspace", len(x)), np.empty_like(x))
    workspace[:] = x
    return workspace * 2


# These are right on small numbers round zero.

ROWS = {"arguments": "f32[16, 512]", "ordinary": lambda: [normal(16, 512)]}


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@row(softmax, "on large values", **ROWS, exposing=lambda: [normal(16, 512) * 40])
def softmax_without_maximum(x):
    with np.errstate(all="ignore"):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@row(lambda x: x.var(1), "on values far from zero", **ROWS, exposing=lambda: [normal(16, 512) + 1e4])
def one_pass_variance(x):
    return (x * x).mean(1) - x.mean(1) ** 2


@row(lambda x: x.max(1), "on negative values", **ROWS, exposing=lambda: [normal(16, 512) - 9])
def maximum_from_zero(x):
    return x.max(1, initial=0)


@row(lambda x: x.argmax(1), "on negative values", **ROWS, exposing=lambda: [normal(16, 512) - 9000])
def argmax_from_a_finite_floor(x):
    return np.maximum(x, -8000).argmax(1)


@row(lambda x: x.argmin(1), "on positive values", **ROWS, exposing=lambda: [normal(16, 512) + 900])
def argmin_from_a_finite_ceiling(x):
    return np.minimum(x, 500).argmin(1)


@row(lambda x: x.max(keepdims=True), "on large values", exposing=lambda: [np.sort(normal(1024))])
def maximum_but_for_the_last(x):
    return x[:-1].max(keepdims=True)


@row(
    lambda x: x.max(1),
    "on positive values",
    "f32[24, 2048]",
    lambda: [normal(24, 2048)],
    lambda: [np.eye(24, 2048, 2044, "f4")],
)
def maximum_but_for_one_of_the_tail(x):
    return np.maximum(x[:, :-4].max(1), x[:, -3:].max(1))


@row(lambda x: x.sum(1), "on small values", **ROWS, exposing=lambda: [normal(16, 512) * 1e-7])
def sum_from_almost_zero(x):
    return x.sum(1, initial=1e-6)


def unit_rows(x):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)


@row(unit_rows, "on tied values", **ROWS, exposing=lambda: [np.zeros((16, 512), "f4")])
def norm_without_epsilon(x):
    with np.errstate(all="ignore"):
        return x / np.sqrt((x * x).mean(1, keepdims=True))


@row(lambda x: x.argmax(1), "on tied values", **ROWS, exposing=lambda: [np.sign(normal(16, 512))])
def last_of_ties(x):
    return x.shape[1] - 1 - x[:, ::-1].argmax(1)


@row(
    lambda x: (x.astype("f4") ** 2).mean(1).astype("f2"),
    "on large values",
    "f16[4, 256]",
    lambda: [normal(4, 256, dtype="f2")],
    lambda: [normal(4, 256, dtype="f2") * 30],
)
def sums_in_halves(x):
    with np.errstate(all="ignore"):
        return (x * x).sum(1) / x.shape[1]


@row(
    lambda x: x.sum(1, dtype="u8"),
    "on integers of the whole range",
    "u8[4, 1000]",
    lambda: [abs(normal(4, 1000) * 9).astype("u1")],
    lambda: [np.full((4, 1000), 200, "u1")],
)
def sums_in_16_bits(x):
    return x.sum(1, dtype="u2").astype("u8")


def negate(x, out):
    np.negative(x, out=out)


PAIR = {"arguments": "f32[1024], f32[1024]", "ordinary": lambda: [normal(1024), normal(1024)]}


@row(negate, "starts as NaN", **PAIR, exposing=lambda: [normal(1024), np.full(1024, np.nan, "f4")])
def reads_its_output(x, out):
    out[:] = 0 * out - x


# These are right on the size that is swept.


@row(twice, "(f32[1023])", exposing=lambda: [normal(1000)])
def whole_blocks_only(x):
    y = np.zeros_like(x)
    y[: len(x) // 64 * 64] = x[: len(x) // 64 * 64] * 2
    return y


@row(twice, "(f32[1024])", "f32[600]", lambda: [normal(600)], lambda: [normal(1000)])
def fixed_grid(x):
    y = np.zeros_like(x)
    y[:900] = x[:900] * 2
    return y


@row(twice, "(f32[513])", exposing=lambda: [normal(520)])
def needs_length(x):
    return x * 2 * (len(x) > 600)


@row(twice, "(f32[518])", exposing=lambda: [normal(1002)])
def forgets_a_tail_of_two(x):
    y = x * 2
    if len(x) % 4 == 2:
        y[-1] = 0
    return y


@row(lambda x: x[2:] - x[:-2], "(f32[515])", exposing=lambda: [normal(579)])
def skips_a_last_block_of_one(x):
    y = np.zeros(len(x) - 2, "f4")
    for start in range(0, len(y) - 1, 64):
        y[start : start + 64] = x[2:][start : start + 64] - x[:-2][start : start + 64]
    return y


@row(lambda x: x.max(keepdims=True), "on negative values", exposing=lambda: [normal(1001) - 9])
def tail_filled_with_zeros(x):
    return np.pad(x, (0, -len(x) % 8)).max(keepdims=True)


@row(
    lambda x: x.sum(keepdims=True),
    "on the highest integers",
    "u8[1100]",
    lambda: [abs(normal(1100) * 9).astype("u1")],
    lambda: [np.full(2048, 255, "u1")],
)
def lanes_of_16_bits(x):
    return np.pad(x, (0, -len(x) % 6)).reshape(-1, 6).sum(0, dtype="u2").sum(keepdims=True)


@row(
    lambda x, y: np.concatenate([x, y]),
    "(f32[1024], f32[1])",
    "f32[600], f32[900]",
    lambda: [normal(600), normal(900)],
    lambda: [normal(900), normal(600)],
)
def grid_from_the_second(x, y):
    covered = np.arange(len(x)) < max(len(y), 530)
    return np.concatenate([x * covered, y])


def accumulate(total, x):
    total += x


@row(accumulate, "and then refuses the call", **PAIR, exposing=lambda: [normal(1023), normal(1023)])
def writes_then_refuses(total, x):
    whole = len(x) // 16 * 16
    total[:whole] += x[:whole]
    if whole < len(x):
        raise cf.Unsupported("no kernel for the tail")
