"""How the units of a plane exchange values, on each target. `members` says which of them take part."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from cubejit.functions import function
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value
from cubejit.ir.types import bool_, i32, u32
from cubejit.ops.casts import integer, marked, select, unify
from cubejit.ops.scratch import shared
from cubejit.ops.topology import UNIT_POS, UNIT_POS_PLANE
from cubejit.target import PLANE_DIM

Combine = Callable[[Any, Any], Any]
WHOLE = (1 << PLANE_DIM) - 1  # `members` is this very object, or a u32 with a bit for each active unit
_DISTANCES = (1, 2, 4, 8, 16)

_SHUFFLE_MODEL = """template <class T> T shuffled(u32 members, const T& value, int source) {
    return sim::gather(value, members)[0 <= source && source < 32 ? source : sim::here->lane];
}"""
_BALLOT_MODEL = """static u32 ballot(u32 members, bool vote) {
    const u8* votes = sim::gather(u8(vote), members);
    u32 bits = 0;
    for (int lane = 0; lane < 32; lane++) bits |= u32(votes[lane] == 1) << lane;
    return bits;
}"""


def _op(name: str, cuda: str, model: str, support: str) -> Op:
    return Op(f"plane_{name}", cuda=cuda, lanewise=True, model=model, model_support=(support,), has_fallback=True)


def _shuffle_op(suffix: str, source: str) -> Op:
    cuda = f"{{T}}(__shfl{suffix}_sync({{0}}, +{{1}}, {{2}}))"
    return _op(f"shuffle{suffix}", cuda, f"shuffled({{0}}, {{1}}, {source}({{2}} & 31))", _SHUFFLE_MODEL)


SHUFFLE, SHUFFLE_XOR = _shuffle_op("", ""), _shuffle_op("_xor", "sim::here->lane ^ ")
SHUFFLE_UP, SHUFFLE_DOWN = _shuffle_op("_up", "sim::here->lane - "), _shuffle_op("_down", "sim::here->lane + ")
_SOURCES: dict[Op, Combine] = {
    SHUFFLE: lambda own, place: place,
    SHUFFLE_XOR: operator.xor,
    SHUFFLE_UP: operator.sub,
    SHUFFLE_DOWN: operator.add,
}
_BALLOT = _op("ballot", "__ballot_sync({0}, {1})", "ballot({0}, {1})", _BALLOT_MODEL)
ANY = _op("any", "__any_sync({0}, {1})", "!!ballot({0}, {1})", _BALLOT_MODEL)
ALL = _op("all", "__all_sync({0}, {1})", "!ballot({0}, !{1})", _BALLOT_MODEL)
_ELECT = Op(
    "plane_elect",
    ptx="elect.sync _|$r, 0xffffffff;",
    touches_memory=False,
    model="(sim::meet(sim::PLANE), sim::here->lane == 0)",
    lowest_sm=90,
    has_fallback=True,
)
ACTIVE_UNITS = Op("active units", "{0}", "{0}", is_uniform=True)  # each plane operation starts with it
_TOP_BIT = Op("top bit", "31 - __builtin_clz({0} | 1)", "31 - __clz({0})", model="31 - __builtin_clz({0} | 1)")
_MEET = Op("meet", cpu="awaited = {0}; WAIT(FOR_PLANE);")


def ballot(members: Any, condition: Value) -> Any:
    if builder().target.has(_BALLOT):
        return emit(_BALLOT, u32, u32(members), condition)
    return reduce(members, operator.or_, u32(condition) << u32(UNIT_POS_PLANE))


def among_active(operation: Callable[..., Any], *operands: Any) -> Any:
    active = builder().active_units
    members = emit(ACTIVE_UNITS, u32, u32(WHOLE) if active is None else active)
    return operation(WHOLE, *operands) if active is None else _whole_or_part(members, operation, operands)


@function
def _whole_or_part(members: Any, operation: Callable[..., Any], operands: tuple) -> Any:
    return operation(WHOLE, *operands) if members == WHOLE else operation(members, *operands)


def elect(members: Any) -> Any:
    if members is not WHOLE:
        return _units_before(members) == 0
    return emit(_ELECT, bool_) if builder().target.has(_ELECT) else UNIT_POS_PLANE == 0


def vote(members: Any, op: Op, combine: Combine, condition: Value) -> Any:
    if builder().target.has(op):
        return emit(op, condition.type, u32(members), condition)
    return reduce(members, combine, condition)


def reduce(members: Any, combine: Combine, value: Any) -> Any:
    if members is not WHOLE:
        return _combine_blocks(members, members, combine, value)
    for distance in reversed(_DISTANCES):
        value = combine(value, shuffle(WHOLE, SHUFFLE_XOR, value, distance))
    return value


def scan(members: Any, combine: Combine, value: Any, start: Any) -> Any:
    if members is WHOLE:
        for distance in _DISTANCES:
            combined = combine(shuffle(WHOLE, SHUFFLE_UP, value, distance), value)
            value = each(partial(select, distance <= UNIT_POS_PLANE), combined, value)
    else:
        value = _combine_blocks(members, _units_before(members), combine, value)
    if start is None:
        return value
    before = _units_before(members)
    source = UNIT_POS_PLANE - 1 if members is WHOLE else emit(_TOP_BIT, i32, before)
    previous = shuffle(members, SHUFFLE, value, source)
    return each(partial(select, before == 0), start, previous)


def _combine_blocks(members: Any, sources: Any, combine: Combine, value: Any) -> Any:
    """In blocks of 1, 2, 4... places, each unit takes in the last of the `sources` in the block next to its own."""
    for size in _DISTANCES:
        neighbours = sources & u32((1 << size) - 1) << u32((UNIT_POS_PLANE ^ size) & -size)
        other = shuffle(members, SHUFFLE, value, emit(_TOP_BIT, i32, neighbours))
        value = each(partial(select, neighbours != 0), combine(other, value), value)
    return value


def _units_before(members: Any) -> Any:
    return members & (u32(1) << u32(UNIT_POS_PLANE)) - 1


def uniform(value: Value) -> Value:
    builder().uniform.add(value.name)
    return value


def each(function: Callable[..., Any], *values: Any) -> Any:
    """Item by item, if they are tuples."""
    if not all(isinstance(value, tuple) for value in values):
        return function(*values)
    return getattr(values[-1], "_make", tuple)(each(function, *items) for items in zip(*values, strict=True))


def shuffle(members: Any, op: Op, value: Any, operand: Any) -> Any:
    operand = integer(operand, "a place in a plane")
    if members is WHOLE and builder().target.has(op):
        return each(partial(_received, WHOLE, op, operand), value)
    source = _SOURCES[op](UNIT_POS_PLANE, operand % PLANE_DIM)
    is_there = (source >= 0) & (source < PLANE_DIM) & (members >> u32(source % PLANE_DIM) & 1 != 0)
    return each(partial(_received, members, SHUFFLE, select(is_there, source, UNIT_POS_PLANE)), value)


def _received(members: Any, op: Op, operand: Value, value: Any) -> Any:
    kernel, (value,) = builder(), unify(value)
    type = value.type
    if kernel.target.has(op):
        return emit(op, type, u32(members), value, i32(operand))
    # On a CPU the units take turns, and pass their values through shared memory.
    if (key := (_received, type)) not in kernel.singletons:
        kernel.singletons[key] = shared(type, math.prod(kernel.units))
    exchange, kernel.synchronises = kernel.singletons[key], True
    exchange[UNIT_POS] = value
    emit(_MEET, None, u32(members))
    received = exchange[UNIT_POS - UNIT_POS_PLANE + operand]
    emit(_MEET, None, u32(members))
    return marked(type(received), value.is_python_float)
