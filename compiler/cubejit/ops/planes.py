"""Exchanging values within a plane. Every unit of the plane must take part."""

import math
import operator
from collections.abc import Callable
from typing import Any

from cubejit.errors import Unsupported
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op
from cubejit.ir.types import bool_, i32, u32
from cubejit.ops.arithmetic import maximum, minimum
from cubejit.ops.casts import integer, select, unify
from cubejit.ops.memory import shared
from cubejit.ops.topology import UNIT_POS, UNIT_POS_PLANE, sync_plane
from cubejit.target import PLANE_DIM

__all__ = [
    "plane_all", "plane_any", "plane_ballot", "plane_broadcast", "plane_elect", "plane_exclusive_prod",
    "plane_exclusive_sum", "plane_inclusive_prod", "plane_inclusive_sum", "plane_max", "plane_min", "plane_prod",
    "plane_reduce", "plane_scan", "plane_shuffle", "plane_shuffle_down", "plane_shuffle_up", "plane_shuffle_xor",
    "plane_sum",
]  # fmt: skip

_SHUFFLE_MODEL = """template <class T> T shuffled(const T& value, int source) {
    return sim::gather(value)[0 <= source && source < 32 ? source : sim::here->lane];
}"""
_BALLOT_MODEL = """static u32 ballot(bool vote) {
    const u8* votes = sim::gather(u8(vote));
    u32 bits = 0;
    for (int lane = 0; lane < 32; lane++) bits |= u32(votes[lane] == 1) << lane;
    return bits;
}"""


def _shuffle_op(suffix: str, source: str) -> Op:
    cuda = f"{{T}}(__shfl{suffix}_sync(0xffffffff, +{{0}}, {{1}}))"
    model = f"shuffled({{0}}, {source}({{1}} & 31))"
    return Op(
        f"plane_shuffle{suffix}",
        cuda=cuda,
        lanewise=True,
        model=model,
        model_support=(_SHUFFLE_MODEL,),
        has_fallback=True,
    )


def _vote_op(name: str, model: str) -> Op:
    cuda = f"__{name}_sync(0xffffffff, {{0}})"
    return Op(f"plane_{name}", cuda=cuda, lanewise=True, model=model, model_support=(_BALLOT_MODEL,), has_fallback=True)


_SHUFFLE, _SHUFFLE_XOR = _shuffle_op("", ""), _shuffle_op("_xor", "sim::here->lane ^ ")
_SHUFFLE_UP, _SHUFFLE_DOWN = _shuffle_op("_up", "sim::here->lane - "), _shuffle_op("_down", "sim::here->lane + ")
_BALLOT, _ANY, _ALL = (
    _vote_op("ballot", "ballot({0})"),
    _vote_op("any", "!!ballot({0})"),
    _vote_op("all", "!ballot(!{0})"),
)
_ELECT = Op(
    "plane_elect",
    ptx="elect.sync _|$r, 0xffffffff;",
    touches_memory=False,
    model="(sim::meet(sim::PLANE), sim::here->lane == 0)",
    lowest_sm=90,
    has_fallback=True,
)


def plane_shuffle(value: Any, unit: Any) -> Any:
    """The value of the unit at that place in the plane."""
    return _shuffle(_SHUFFLE, value, unit, lambda place: place)


def plane_broadcast(value: Any, unit: int = 0) -> Any:
    """The value of one unit, for all."""
    return plane_shuffle(value, operator.index(unit))


def plane_shuffle_xor(value: Any, mask: Any) -> Any:
    """The value of the unit whose place differs from this one's by these bits."""
    return _shuffle(_SHUFFLE_XOR, value, mask, lambda bits: UNIT_POS_PLANE ^ bits)


def plane_shuffle_up(value: Any, distance: Any) -> Any:
    """The value of the unit `distance` places before this one. Units without one keep their own."""
    return _shuffle(_SHUFFLE_UP, value, distance, lambda places: UNIT_POS_PLANE - places)


def plane_shuffle_down(value: Any, distance: Any) -> Any:
    """The value of the unit `distance` places after this one. Units without one keep their own."""
    return _shuffle(_SHUFFLE_DOWN, value, distance, lambda places: UNIT_POS_PLANE + places)


def plane_all(condition: Any) -> Any:
    """Whether it holds in every unit."""
    return _vote(_ALL, operator.and_, condition)


def plane_any(condition: Any) -> Any:
    """Whether it holds in some unit."""
    return _vote(_ANY, operator.or_, condition)


def plane_ballot(condition: Any) -> Any:
    """A u32 with a bit for each unit in which it holds."""
    if (condition := bool_(condition)).type.width > 1:
        raise TypeError(f"a ballot takes one bool, not {condition.type}")
    if builder().target.has(_BALLOT):
        return emit(_BALLOT, u32, condition)
    return plane_reduce(operator.or_, u32(condition) << u32(UNIT_POS_PLANE))


def plane_elect() -> Any:
    """True in exactly one unit, the same each time."""
    return emit(_ELECT, bool_) if builder().target.has(_ELECT) else UNIT_POS_PLANE == 0


def plane_reduce(combine: Callable[[Any, Any], Any], value: Any) -> Any:
    """Combines the values of all units, for all. `combine` must commute, and may take tuples."""
    _require_whole_planes()
    for distance in (16, 8, 4, 2, 1):
        value = combine(value, plane_shuffle_xor(value, distance))
    return value


def plane_scan(combine: Callable[[Any, Any], Any], value: Any, start: Any = None) -> Any:
    """Combines the values up to this unit's. With `start`, which the first unit gets, its own is left out."""
    for distance in (1, 2, 4, 8, 16):
        value = select(distance <= UNIT_POS_PLANE, combine(plane_shuffle_up(value, distance), value), value)
    return value if start is None else select(UNIT_POS_PLANE == 0, start, plane_shuffle_up(value, 1))


def plane_sum(value: Any) -> Any:
    """The sum over all units."""
    return plane_reduce(operator.add, value)


def plane_prod(value: Any) -> Any:
    """The product over all units."""
    return plane_reduce(operator.mul, value)


def plane_min(value: Any) -> Any:
    """The least over all units, or NaN if any is."""
    return plane_reduce(minimum, value)


def plane_max(value: Any) -> Any:
    """The greatest over all units, or NaN if any is."""
    return plane_reduce(maximum, value)


def plane_inclusive_sum(value: Any) -> Any:
    """The sum over this unit and those before it."""
    return plane_scan(operator.add, value)


def plane_exclusive_sum(value: Any) -> Any:
    """The sum over the units before this one."""
    return plane_scan(operator.add, value, 0)


def plane_inclusive_prod(value: Any) -> Any:
    """The product over this unit and those before it."""
    return plane_scan(operator.mul, value)


def plane_exclusive_prod(value: Any) -> Any:
    """The product over the units before this one."""
    return plane_scan(operator.mul, value, 1)


def _require_whole_planes() -> None:
    if (units := math.prod(builder().units)) % PLANE_DIM:
        raise Unsupported(f"reducing across a plane needs a cube of whole planes, not of {units} units")


def _vote(op: Op, combine: Callable[[Any, Any], Any], condition: Any) -> Any:
    condition = bool_(condition)
    return emit(op, condition.type, condition) if builder().target.has(op) else plane_reduce(combine, condition)


def _shuffle(op: Op, value: Any, operand: Any, source_of: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple):
        parts = [_shuffle(op, part, operand, source_of) for part in value]
        return getattr(value, "_make", tuple)(parts)
    kernel, (value,), operand = builder(), unify(value), integer(operand, "a place in a plane")
    type = value.type
    if kernel.target.has(op):
        return emit(op, type, value, i32(operand))
    # On a CPU the units take turns, and pass their values through shared memory.
    if (key := (_shuffle, type)) not in kernel.singletons:
        planes = -(-math.prod(kernel.units) // PLANE_DIM)
        kernel.singletons[key] = shared(type.scalar, planes * PLANE_DIM * type.width)
    exchange, source = kernel.singletons[key], source_of(operand % PLANE_DIM)
    exchange.store(UNIT_POS * type.width, value)
    sync_plane()
    source = select((source >= 0) & (source < PLANE_DIM), source, UNIT_POS_PLANE)
    received = exchange.load((UNIT_POS - UNIT_POS_PLANE + source) * type.width, type.width)
    sync_plane()
    return type(received)
