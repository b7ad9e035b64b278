"""The tunable set: its key, its reference and each family's space."""

from typing import Any

import cubefarm as cf
from cubejit.arrays import Array
from cubeops.matmuls import cpu_dots, cpu_tiled, cuda_tiled, heuristics
from cubeops.matmuls.cpu_tiny import tiny
from cubeops.matmuls.key import MatmulAutotuneKey
from cubeops.matmuls.problem import as_matrices, key_of
from cubeops.matmuls.run import run
from cubeops.matmuls.vendor import product, widened
from cubeops.parts.operands import Operand, as_array


def key(a: Array, b: Array) -> MatmulAutotuneKey:
    return key_of(*as_matrices(Operand.of(as_array(a)), Operand.of(as_array(b))))


matmul = cf.TunableSet("matmul", key=key, reference=widened)


@matmul.tunable(device="cpu")
def cpu_default(a: Array, b: Array) -> Array:
    return run(heuristics.on_cpu, a, b, {})


# Its place makes it the default on a GPU, and on a CPU that has no compiler.
matmul.tunable(product, name="vendor")

_PACKINGS = [
    {"lines": lines, "depth": depth, "columns": columns, "swap": False}
    for lines in (2, 3, 4)
    for depth, columns in ((192, 768), (384, 384), (768, 192))
]
# Swapped, a is what gets packed, and b is read in place: the better way if b is a large transposed weight.
_SWAPPED_PACKING = {"lines": 4, "depth": 768, "columns": 192, "swap": True}


@matmul.tunable(device="cpu", space=[*_PACKINGS, _SWAPPED_PACKING])
def cpu_packed(a: Array, b: Array, **config: Any) -> Array:
    return run(cpu_tiled.packed, a, b, config)


@matmul.tunable(device="cpu", space={"lines": [3, 4, 8], "depth": [16, 32, 512], "columns": [8192]})
def cpu_streamed(a: Array, b: Array, **config: Any) -> Array:
    return run(cpu_tiled.streamed, a, b, config)


@matmul.tunable(device="cpu", space={"rows": [4], "columns": [4, 8]})
def cpu_dot_products(a: Array, b: Array, **config: Any) -> Array:
    return run(cpu_dots.dots, a, b, config)


@matmul.tunable(device="cpu")
def cpu_tiny(a: Array, b: Array) -> Array:
    return run(tiny, a, b, {})


@matmul.tunable(device="cuda")
def cuda_default(a: Array, b: Array) -> Array:
    return run(heuristics.on_cuda, a, b, {})


_CUDA_TILINGS = [
    ((4, 32), (1, 1)),
    ((16, 32), (2, 2)),
    ((32, 32), (2, 2)),
    ((32, 64), (4, 4)),
    ((64, 64), (4, 4)),
    ((128, 64), (8, 4)),
    ((128, 128), (8, 8)),
]


@matmul.tunable(
    device="cuda",
    space=[{"block": block, "tile": tile, "depth": depth} for block, tile in _CUDA_TILINGS for depth in (16, 32)],
)
def cuda_shared(a: Array, b: Array, **config: Any) -> Array:
    return run(cuda_tiled.tiled, a, b, config)
