"""A star stencil from your own C++ and CUDA files. An edit to either, or to their header, makes its entries stale."""

import math

import numpy as np

import cubefarm as cf
import cubejit as cj

on_cpu = cj.Source("stencil.cpp", "stencil<float>")
on_gpu = cj.Source("stencil.cu", "stencil<float>")


def reference(grid, weights):
    """The inside of the grid. weights[n] multiplies the four points at a distance of n."""
    radius, (height, width) = len(weights) - 1, inside(grid, weights)

    def shifted(down, right):
        return grid[radius + down :, radius + right :][:height, :width]

    arms = (shifted(-n, 0) + shifted(n, 0) + shifted(0, -n) + shifted(0, n) for n in range(1, radius + 1))
    return sum(weight * points for weight, points in zip(weights, [shifted(0, 0), *arms], strict=True))


def key(grid, weights):
    return grid.dtype, *map(cf.anchor, grid.shape), len(weights)


star = cf.TunableSet("star", key=key, reference=reference)


@star.tunable(device="cpu", space={"STRIP": [4096, 1024, 256, 64], "UNROLL": [1, 4]})
def strips(grid, weights, **config):
    out = output_for(grid, weights)
    on_cpu.launch(out, grid, np.float32(weights), *out.shape, defines=config | {"RADIUS": len(weights) - 1})
    return out


@star.tunable(
    device="cuda",
    space={"block_x": [32, 64, 128, 256], "block_y": [1, 2, 4, 8], "rows": [1, 2, 4, 8]},
    where=lambda block_x, block_y: 64 <= block_x * block_y <= 1024,
)
def tiles(grid, weights, *, block_x, block_y, rows):
    out = output_for(grid, weights)
    height, width = out.shape
    on_gpu.launch(
        out,
        grid,
        np.int32(height),  # a scalar's type says how a kernel takes it
        np.int32(width),
        defines={"RADIUS": len(weights) - 1, "ROWS": rows},  # configs that differ only in their block share a binary
        grid=(math.ceil(width / block_x), math.ceil(height / (block_y * rows))),
        block=(block_x, block_y),
        constants={"weights": np.float32(weights)},
    )
    return out


star.tunable(reference, name="slices")  # for the calls that the kernels refuse


def inside(grid, weights):
    return tuple(max(size - 2 * (len(weights) - 1), 0) for size in grid.shape)


def output_for(grid, weights):
    if grid.dtype != np.float32 or not grid.flags.c_contiguous or 0 in inside(grid, weights):
        raise cf.Unsupported("needs a dense f32 grid that is larger than the stencil")
    return np.empty_like(grid, shape=inside(grid, weights))
