"""The tunable set: its key, its reference, its inputs and each family's space."""

from typing import Any

import cubefarm as cf
import cubejit as cj
from cubejit.arrays import Array
from cubeops.parts.operands import Operand, array_module, as_array
from cubeops.reductions import cuda_teams, heuristics
from cubeops.reductions.cpu_across import across
from cubeops.reductions.cpu_along import along
from cubeops.reductions.key import ReduceAutotuneKey
from cubeops.reductions.problem import describe
from cubeops.reductions.run import run
from cubeops.reductions.vendor import accumulated, reduction


def key(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> tuple[str, ReduceAutotuneKey]:
    return op, describe(Operand.of(as_array(x)), op, axis, acc_dtype, out_dtype)[0].key


def reference(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> Array:
    """NumPy's or CuPy's answer. Floats are added in f64, since neither adds them pairwise on every axis."""
    wanted = describe(Operand.of(x), op, axis, acc_dtype, out_dtype)[0].reduction
    return accumulated(x, wanted, axis, cj.f64 if wanted.rounds else wanted.accumulator)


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

_ALONG = [{"rows": rows, "lines": 8 // rows, "fetch": False} for rows in (1, 4, 8)]
_ALONG.append({"rows": 1, "lines": 8, "fetch": True})


@reduce.tunable(device="cpu")
def cpu_default(x: Array, op: str, axis: int, **types: Any) -> Array:
    return run(heuristics.on_cpu, x, op, axis, types)


# Its place makes it the default on a GPU, and on a CPU that has no compiler.
@reduce.tunable
def vendor(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> Array:
    return reduction(x, op, axis, acc_dtype, out_dtype)


@reduce.tunable(device="cpu", space=_ALONG)
def cpu_along(x: Array, op: str, axis: int, **options: Any) -> Array:
    return run(along, x, op, axis, options)


@reduce.tunable(device="cpu", space={"depth": [4, 8, 32], "lines": [4, 8]})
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
