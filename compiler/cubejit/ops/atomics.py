"""Atomic updates of tensors and shared arrays. They order nothing else."""

from typing import Any

from cubejit.functions import function
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op
from cubejit.ir.types import bool_, make_type
from cubejit.ops.casts import bitcast, cast, integer
from cubejit.ops.memory import Array

__all__ = ["atomic_add"]

_FETCH_ADD = "__atomic_fetch_add({array} + {0}, {1}, __ATOMIC_RELAXED)"
_ADD = Op("atomic_add", cpu=_FETCH_ADD, cuda="atomicAdd({array} + {0}, {1})")
_ADD_HALF = 'asm volatile("atom.add.noftz.{T} %0, [%1], %2;" : "=h"({r}) : "l"({array} + {0}), "h"({1}) : "memory");'
_ADDS = {
    **dict.fromkeys(("i32", "u32", "u64", "f32", "f64"), _ADD),
    "i64": _ADD._replace(cuda="atomicAdd((u64*){array} + {0}, u64({1}))"),
    "f16": Op("atomic_add of f16", cuda=_ADD_HALF, lowest_sm=70),
    "bf16": Op("atomic_add of bf16", cuda=_ADD_HALF, lowest_sm=90),
}
_LOAD_BITS = Op("atomic load", cpu="__atomic_load_n(({T}*){array} + {0}, __ATOMIC_RELAXED)")
_SWAP_IF_EQUAL = Op("compare and swap", cpu="__sync_bool_compare_and_swap(({Bits}*){array} + {0}, {1}, {2})")


def atomic_add(array: Array, offset: Any, value: Any) -> Any:
    """Adds a scalar to the element at `offset`, and returns what it held before."""
    type = array.type
    value, offset = cast(value, type), integer(offset, "an offset")
    if value.type.name not in _ADDS:
        raise TypeError(f"atomic_add takes {', '.join(_ADDS)}, not {value.type}")
    if array in builder().locals:
        raise TypeError("atomic_add takes a tensor or a shared array, not a local one")
    array.is_written = True
    if type.is_float and not builder().target.is_cuda:
        return _add_by_swapping(array, offset, value)
    return emit(_ADDS[type.name], type, offset, value, array=array.name)


@function
def _add_by_swapping(array: Array, offset: Any, value: Any) -> Any:
    bits = make_type("u", array.type.bits)
    while True:
        before = emit(_LOAD_BITS, bits, offset, array=array.name)
        after = bitcast(bitcast(before, array.type) + value, bits)
        if emit(_SWAP_IF_EQUAL, bool_, offset, before, after, array=array.name, Bits=bits):
            return bitcast(before, array.type)
