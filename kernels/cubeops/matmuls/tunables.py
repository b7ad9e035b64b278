"""The tunable set: its key, and what an untuned call runs."""

from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubejit.arrays import Array
from cubeops.matmuls import vendor
from cubeops.matmuls.cpu import families as cpu
from cubeops.matmuls.cuda import families as cuda
from cubeops.matmuls.key import MatmulAutotuneKey
from cubeops.matmuls.options import kind_of, types_of
from cubeops.matmuls.problem import as_matrices, key_of
from cubeops.matmuls.reference import inputs, reference
from cubeops.matmuls.run import planned
from cubeops.parts.families import Family
from cubeops.parts.operands import Operand


def key(
    a: Array, b: Array, *, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: bool = False
) -> MatmulAutotuneKey | tuple[MatmulAutotuneKey, str, str]:
    """With scales, it also says which are numbers and which arrays."""
    lhs, rhs = as_matrices(Operand.of(a), Operand.of(b))
    kinds = kind_of(scale_a), kind_of(scale_b)
    found = key_of(lhs, rhs)._replace(elem_output=types_of(lhs, rhs, out_dtype, any(kinds)).result.name)
    if tf32 and lhs.type is rhs.type is cj.f32:
        found = found._replace(elem_inputs="tf32")
    return (found, *kinds) if any(kinds) else found


def _add(family: Family) -> None:
    matmul.tunable(partial(planned, family.plan, family.device), plans=True, **family.options)


matmul = cf.TunableSet("matmul", key=key, reference=reference, inputs=inputs, any_shape=True, unwraps=True)
_add(cpu.DEFAULT)
# Its place makes it the default on a GPU, and on a CPU for what the kernels refuse.
matmul.tunable(partial(vendor.plan, matmul), name="vendor", plans=True)
for _family in (cuda.DEFAULT, *cpu.OTHERS, *cuda.OTHERS):
    _add(_family)
