"""The tunable set: its key, its reference, its inputs, and what an untuned call runs."""

from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubejit.arrays import Array
from cubeops.parts.families import Family
from cubeops.parts.operands import Operand, array_module, as_array
from cubeops.reductions.cpu import families as cpu
from cubeops.reductions.cuda import families as cuda
from cubeops.reductions.key import ReduceAutotuneKey
from cubeops.reductions.problem import describe
from cubeops.reductions.run import planned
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


def _add(family: Family) -> None:
    reduce.tunable(partial(planned, family.plan, family.device), plans=True, **family.options)


reduce = cf.TunableSet("reduce", key=key, reference=reference, inputs=inputs, compare=cf.close(allow_zero=True))
_add(cpu.DEFAULT)
reduce.tunable(reduction, name="vendor")  # its place makes it the default on a GPU, and on a CPU with no compiler
for _family in (cuda.DEFAULT, *cpu.OTHERS, *cuda.OTHERS):
    _add(_family)
