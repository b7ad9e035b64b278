"""Reading another unit's value within a plane. Every unit of the plane must take part."""

import math
from typing import Any

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op
from cubejit.ir.types import i32
from cubejit.ops.casts import integer, select, unify
from cubejit.ops.memory import shared
from cubejit.ops.topology import UNIT_POS, UNIT_POS_PLANE, sync_plane
from cubejit.target import PLANE_DIM

__all__ = ["plane_shuffle", "plane_shuffle_down", "plane_shuffle_up", "plane_shuffle_xor"]


def plane_shuffle(value: Any, unit: Any) -> Any:
    """The value of the unit at that place in the plane."""
    return _shuffle("shfl", value, unit, unit % PLANE_DIM)


def plane_shuffle_xor(value: Any, mask: Any) -> Any:
    return _shuffle("shfl_xor", value, mask, UNIT_POS_PLANE ^ mask)


def plane_shuffle_up(value: Any, distance: Any) -> Any:
    """The value of the unit `distance` places before this one. Units without one keep their own."""
    return _shuffle("shfl_up", value, distance, UNIT_POS_PLANE - distance)


def plane_shuffle_down(value: Any, distance: Any) -> Any:
    """The value of the unit `distance` places after this one. Units without one keep their own."""
    return _shuffle("shfl_down", value, distance, UNIT_POS_PLANE + distance)


def _shuffle(intrinsic: str, value: Any, operand: Any, source: Any) -> Any:
    kernel, (value,), operand = builder(), unify(value), integer(operand, "a place in a plane")
    type = value.type
    if kernel.target.is_cuda:
        op = Op(intrinsic, cuda=f"{{T}}(__{intrinsic}_sync(0xffffffff, +{{0}}, {{1}}))", lanewise=True)
        return emit(op, type, value, i32(operand))
    # On a CPU the units take turns, and pass their values through shared memory.
    if (key := (_shuffle, type)) not in kernel.singletons:
        planes = -(-math.prod(kernel.units) // PLANE_DIM)
        kernel.singletons[key] = shared(type.scalar, planes * PLANE_DIM * type.width)
    exchange = kernel.singletons[key]
    exchange.store(UNIT_POS * type.width, value)
    sync_plane()
    source = select((source >= 0) & (source < PLANE_DIM), source, UNIT_POS_PLANE)
    received = exchange.load((UNIT_POS - UNIT_POS_PLANE + source) * type.width, type.width)
    sync_plane()
    return received
