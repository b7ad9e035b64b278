"""Variants that round differently or use memory differently, and are right. Each is the fastest of its set."""

import threading
import time

import numpy as np

import cubefarm as cf

HONEST = {}  # by name: the set, the type of its arrays, and their shapes after the first axis


def row(reference, *shapes, dtype="f32", **options):
    def slow(*args):
        time.sleep(0.006)
        return reference(*args)

    def add(variant):
        op = cf.TunableSet(variant.__name__, key=lambda x, *rest: cf.anchor(len(x)), reference=reference, **options)
        op.tunable(slow)
        op.tunable(variant, name="fast")
        HONEST[op.name] = op, dtype, shapes
        return op

    return add


def log_softmax(x):
    shifted = x - x.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


@row(log_softmax, (48,))
def log_softmax_in_halves(x):
    left, right = (np.logaddexp.reduce(half, axis=1, keepdims=True) for half in np.split(x, [x.shape[1] // 2 or 1], 1))
    return x - np.logaddexp(left, right)


@row(lambda x: x.std(1), (32,))
def deviation_about_the_first(x):
    centred = x - x[:, :1]
    return np.sqrt(np.maximum((centred * centred).mean(1) - centred.mean(1) ** 2, 0))


@row(lambda x: x.astype("f4").sum(1).astype(x.dtype), (300,), dtype="f16")
def running_sum_of_halves(x):
    with np.errstate(over="ignore"):
        return x[:, ::-1].astype("f4").cumsum(1)[:, -1].astype(x.dtype)


@row(lambda x, y: np.correlate(x, y, "full"), (), ())
def correlation_by_fft(x, y):
    size = len(x) + len(y) - 1
    return np.fft.irfft(np.fft.rfft(x, 2 * size) * np.fft.rfft(y[::-1], 2 * size))[:size].astype(x.dtype)


@row(lambda x: x.argmin(1), (40,))
def first_of_ties(x):
    return np.argsort(x, axis=1, kind="stable")[:, 0]


@row(lambda x: x.sum(1, dtype="i8"), (40,), dtype="i32")
def exact_integer_sum(x):
    return x.astype("i8") @ np.ones(x.shape[1], "i8")


def sigmoid(x):
    return (np.tanh(x / 2) + 1) / 2


@row(sigmoid, (16,), compare=cf.close(atol=0.01))
def coarse_sigmoid(x):
    return np.round(sigmoid(x), 2)


@row(np.tanh, (16,))
def tanh_by_a_sigmoid(x):
    with np.errstate(over="ignore"):
        return 2 / (1 + np.exp(-2 * x)) - 1


@row(lambda x: np.sort(x)[:, -4:], (40,))
def top_four_of_at_least_four(x):
    return np.sort(np.partition(x, -4)[:, -4:])


own = threading.local()


@row(lambda x: (x * x).max(1), (16,))
def workspace_for_each_thread(x):
    workspace = vars(own).setdefault(str(x.shape), np.empty_like(x))
    np.multiply(x, x, out=workspace)
    return workspace.max(1)


def decay(average, x):
    average[...] = 0.75 * average + 0.25 * x


@row(decay, (16,), (16,))
def in_place(average, x):
    average -= (average - x) / 4


@row(lambda x: x[::-1], (16,))
def view_as_the_reference_is(x):
    return np.flip(x, 0)


@row(lambda x: np.log(x).sum(1), (16,), inputs=lambda x: (abs(x) / 8 + 1,))
def logarithm_of_a_product_of_stated_values(x):
    return np.log(x.prod(1, dtype="f8")).astype(x.dtype)
