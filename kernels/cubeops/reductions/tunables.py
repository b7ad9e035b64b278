"""The tunable set: its key, its reference, its inputs and each family's space."""

from typing import Any

import cubefarm as cf
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype
from cubeops.parts.operands import Operand, array_module, as_array
from cubeops.reductions import cuda_teams, heuristics
from cubeops.reductions.cpu_across import across
from cubeops.reductions.cpu_along import along
from cubeops.reductions.key import ReduceAutotuneKey
from cubeops.reductions.operations import ARITHMETIC
from cubeops.reductions.problem import describe
from cubeops.reductions.run import run


def key(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> tuple[str, ReduceAutotuneKey]:
    operand = Operand.of(as_array(x))
    problem, _ = describe(operand, op, axis, acc_dtype, out_dtype)
    types = problem.reduction.input.name, problem.reduction.output.name, problem.reduction.accumulator.name
    return op, ReduceAutotuneKey.generate(*types, operand.shape or [1], problem.stride == 1, axis)


def reference(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> Array:
    """NumPy's or CuPy's answer. Floats are added in f64, since neither adds them pairwise on every axis."""
    reduction = describe(Operand.of(x), op, axis, acc_dtype, out_dtype)[0].reduction
    if reduction.input.is_half:
        x = x.astype("float32")
    options = (
        {"dtype": numpy_dtype("f64" if reduction.rounds else reduction.accumulator.name)} if op in ARITHMETIC else {}
    )
    return getattr(array_module(x), op)(x, axis, **options).astype(numpy_dtype(reduction.output.name))


def inputs(x: Array, op: str, axis: int) -> tuple[Array, str, int]:
    """A product of many random numbers is 0 or infinite. These have random signs, and sizes near 1."""
    if op == "prod" and x.size and x.ndim:
        type, xp = Operand.of(x).type, array_module(x)
        if type.is_float:
            noise = x.astype("float64")
            values = xp.where(noise < 0, -1, 1) * xp.exp(xp.sin(40 * noise) * x.shape[axis] ** -0.5)
        else:
            values = x | xp.ones_like(x)  # odd numbers never wrap to 0
        x[...] = values.astype(x.dtype)
    return x, op, axis


reduce = cf.TunableSet("reduce", key=key, reference=reference, inputs=inputs, compare=cf.close(allow_zero=True))


@reduce.tunable(device="cpu")
def cpu_default(x: Array, op: str, axis: int, **types: Any) -> Array:
    return run(heuristics.on_cpu, x, op, axis, types)


@reduce.tunable(device="cpu", space=[{"rows": 1, "lines": 8}, {"rows": 4, "lines": 2}, {"rows": 8, "lines": 1}])
def cpu_along(x: Array, op: str, axis: int, **options: Any) -> Array:
    return run(along, x, op, axis, options)


@reduce.tunable(device="cpu", space={"depth": [8, 16, 64], "lines": [4, 8]})
def cpu_across(x: Array, op: str, axis: int, **options: Any) -> Array:
    return run(across, x, op, axis, options)


@reduce.tunable(device="cuda")
def cuda_default(x: Array, op: str, axis: int, **types: Any) -> Array:
    return run(heuristics.on_cuda, x, op, axis, types)


@reduce.tunable(device="cuda", space={"units": [64, 256]})
def cuda_unit(x: Array, op: str, axis: int, **options: Any) -> Array:
    return run(cuda_teams.by_unit, x, op, axis, options)


@reduce.tunable(device="cuda", space={"units": (64, 256), "wide": (False, True)})
def cuda_plane(x: Array, op: str, axis: int, **options: Any) -> Array:
    return run(cuda_teams.by_plane, x, op, axis, options)


@reduce.tunable(device="cuda", space={"units": (128, 256, 1024), "wide": (False, True)})
def cuda_cube(x: Array, op: str, axis: int, **options: Any) -> Array:
    return run(cuda_teams.by_cube, x, op, axis, options)
