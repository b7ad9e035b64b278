"""Kernels that take any number of arrays: a weighted sum in one pass, and a concatenation."""

import math

import numpy as np

import cubefarm as cf
import cubejit as cj
from cubejit import arrays

CPU = {"width": [8, 16], "lines": [256, 4096]}
GPU = {"units": [128, 256], "lines": [1, 4]}


def numpy_sum(terms, weights):
    return sum(weight * term for term, weight in zip(terms, weights, strict=True))


def numpy_concat(parts):
    return np.concatenate(parts)


fused_sum = cf.TunableSet("fused_sum", key=lambda terms, weights: sizes_of(terms), reference=numpy_sum)
concat = cf.TunableSet("concat", key=lambda parts: sizes_of(parts), reference=numpy_concat)
fused_sum.tunable(numpy_sum)
concat.tunable(numpy_concat)


@fused_sum.tunable(device="cpu", space=CPU)
def sum_in_lines(terms, weights, **config):
    return launch_sum(terms, weights, **config)


@fused_sum.tunable(device="cuda", space=GPU)
def sum_in_units(terms, weights, **config):
    return launch_sum(terms, weights, **config)


@concat.tunable(device="cpu", space=CPU)
def concat_in_lines(parts, **config):
    return launch_concat(parts, **config)


@concat.tunable(device="cuda", space=GPU)
def concat_in_units(parts, **config):
    return launch_concat(parts, **config)


def launch_sum(terms, weights, lines, width=1, units=1):
    check(terms, from_axis=0)
    out = np.empty_like(terms[0])
    cubes = math.ceil(out.size / (lines * width * units))
    add_all.launch(cj.SequenceArg(terms), weights, out, lines, width, cubes=cubes, units=units)
    return out


def launch_concat(parts, lines, width=1, units=1):
    check(parts, from_axis=1)
    out = arrays.empty((sum(map(len, parts)), *parts[0].shape[1:]), "f32", like=parts[0])
    cubes = math.ceil(max(part.size for part in parts) / (lines * width * units))
    copy_all.launch(parts, out, lines, width, cubes=cubes, units=units)  # a plain list will do
    return out


@cj.kernel
def add_all(
    terms: cj.Sequence[cj.Tensor], weights: cj.Sequence[cj.f32], out: cj.Tensor, lines: int, width: cj.comptime[int]
):
    for line in range(lines):
        at = place(line, lines, width)
        total = 0
        for term, weight in zip(terms, weights, strict=True):  # unrolled: each length is a kernel of its own
            total += weight * term.load(at, width, count=out.size - at)
        out.store(at, total, count=out.size - at)


@cj.kernel
def copy_all(parts: cj.Sequence[cj.Tensor], out: cj.Tensor, lines: int, width: cj.comptime[int]):
    start = 0
    for part in parts:
        for line in range(lines):
            at = place(line, lines, width)
            out.store(start + at, part.load(at, width, count=part.size - at), count=part.size - at)
        start += part.size


def place(line, lines, width):
    """A cube takes one stretch of the elements, and its units take neighbouring lines."""
    return ((cj.CUBE_POS * lines + line) * cj.CUBE_DIM + cj.UNIT_POS) * width


def sizes_of(items):
    return len(items), items[0].dtype, cf.anchor(max(item.size for item in items))


def check(items, from_axis):
    shape = items[0].shape[from_axis:]
    if not all(x.dtype == np.float32 and x.flags.c_contiguous and x.shape[from_axis:] == shape for x in items):
        raise cf.Unsupported("needs dense f32 arrays whose shapes agree")
