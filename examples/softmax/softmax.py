"""Softmax over the rows of a matrix: a NumPy default, and a kernel for each kind of device."""

import math
import operator

import numpy as np

import cubefarm as cf
import cubejit as cj


def numpy_softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))  # NumPy hands CuPy arrays on to CuPy
    return powers / powers.sum(axis=1, keepdims=True)


# Calls with one key share a choice. Every variant is checked against the reference.
softmax = cf.TunableSet("softmax", key=lambda x: (x.dtype, cf.anchor(x.shape[0]), x.shape[1]), reference=numpy_softmax)

# The first tunable is the default: it runs until there is a cache.
softmax.tunable(numpy_softmax)


@softmax.tunable(device="cpu", space={"width": [4, 8, 16], "rows": [1, 8, 64]})
def vectorised(x, *, width, rows):
    if x.dtype != np.float32 or not x.flags.c_contiguous:
        raise cf.Unsupported("needs a dense f32 matrix")  # the call goes on to the next choice
    out = np.empty_like(x)
    softmax_in_lines.launch(x, out, rows, width, cubes=math.ceil(len(x) / rows))
    return out


@softmax.tunable(device="cuda", space={"rows": [1, 2, 4, 8, 16]})
def plane_a_row(x, *, rows):
    if x.dtype != np.float32:
        raise cf.Unsupported("needs f32")
    out = np.empty_like(x)
    softmax_in_planes.launch(x, out, cubes=math.ceil(len(x) / rows), units=rows * cj.PLANE_DIM)
    return out


@cj.cpu_kernel
def softmax_in_lines(x: cj.Tensor, out: cj.Tensor, rows: int, width: cj.comptime[int]):
    """A cube takes `rows` rows, and moves along each in vectors of `width` elements."""
    for row in range(cj.CUBE_POS * rows, min(cj.CUBE_POS * rows + rows, x.shape[0])):
        start, end = row * x.shape[1], (row + 1) * x.shape[1]
        highest, total = cj.f32.line(width)(-math.inf), cj.f32.line(width)(0)
        for at in range(start, end, width):
            highest = max(highest, x.load(at, width, count=end - at, fill=-math.inf))
        peak = cj.fold_lanes(cj.maximum, highest)
        for at in range(start, end, width):
            powers = cj.exp(x.load(at, width, count=end - at, fill=-math.inf) - peak)
            out.store(at, powers, count=end - at)
            total += powers
        scale = 1 / cj.fold_lanes(operator.add, total)
        for at in range(start, end, width):
            out.store(at, out.load(at, width, count=end - at) * scale, count=end - at)


@cj.kernel
def softmax_in_planes(x: cj.Tensor, out: cj.Tensor):
    """The units of a plane (a warp) take the elements of one row in turn."""
    row = cj.ABSOLUTE_POS // cj.PLANE_DIM
    if row < x.shape[0]:
        peak, total = cj.f32(-math.inf), cj.f32(0)
        for column in range(cj.UNIT_POS_PLANE, x.shape[1], cj.PLANE_DIM):
            peak = max(peak, x[row, column])
        peak = cj.plane_max(peak)
        for column in range(cj.UNIT_POS_PLANE, x.shape[1], cj.PLANE_DIM):
            total += cj.exp(x[row, column] - peak)
        total = cj.plane_sum(total)
        for column in range(cj.UNIT_POS_PLANE, x.shape[1], cj.PLANE_DIM):
            out[row, column] = cj.exp(x[row, column] - peak) / total
