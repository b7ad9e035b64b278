"""The tunable set: its key, and what an untuned call runs."""

from functools import partial
from typing import Any

import cubefarm as cf
from cubejit.arrays import Array
from cubeops.parts.families import Family
from cubeops.parts.operands import Operand
from cubeops.reductions import vendor
from cubeops.reductions.cpu import families as cpu
from cubeops.reductions.cuda import families as cuda
from cubeops.reductions.key import ReduceAutotuneKey
from cubeops.reductions.problem import describe
from cubeops.reductions.reference import inputs, reference
from cubeops.reductions.run import planned


def key(x: Array, op: str, axis: int, *, acc_dtype: Any = None, out_dtype: Any = None) -> tuple[str, ReduceAutotuneKey]:
    return op, describe(Operand.of(x), op, axis, acc_dtype, out_dtype)[0].key


def _add(family: Family) -> None:
    reduce.tunable(partial(planned, family.plan, family.device), plans=True, **family.options)


reduce = cf.TunableSet(
    "reduce",
    key=key,
    reference=reference,
    inputs=inputs,
    compare=cf.close(allow_zero=True),
    any_shape=True,
    unwraps=True,
)
_add(cpu.DEFAULT)
# Its place makes it the default on a GPU, and on a CPU for what the kernels refuse.
reduce.tunable(vendor.plan, name="vendor", plans=True)
for _family in (cuda.DEFAULT, *cpu.OTHERS, *cuda.OTHERS):
    _add(_family)
