"""Exchanging values among the active units of a plane: those that took the same branches to get here."""

import operator
from typing import Any

from cubejit.ir.builder import builder
from cubejit.ir.types import bool_
from cubejit.ops import exchanges
from cubejit.ops.arithmetic import maximum, minimum
from cubejit.ops.exchanges import Combine

__all__ = [
    "plane_all", "plane_any", "plane_ballot", "plane_broadcast", "plane_elect", "plane_exclusive_prod",
    "plane_exclusive_sum", "plane_inclusive_prod", "plane_inclusive_sum", "plane_max", "plane_min", "plane_prod",
    "plane_reduce", "plane_scan", "plane_shuffle", "plane_shuffle_down", "plane_shuffle_up", "plane_shuffle_xor",
    "plane_sum",
]  # fmt: skip


def plane_shuffle(value: Any, unit: Any) -> Any:
    """The value of the unit at that place in the plane. In every shuffle, a unit without a source keeps its own."""
    return exchanges.among_active(exchanges.shuffle, exchanges.SHUFFLE, value, unit)


def plane_broadcast(value: Any, unit: int = 0) -> Any:
    """The value of one unit, for all."""
    value = plane_shuffle(value, operator.index(unit))
    return exchanges.each(exchanges.uniform, value) if builder().active_units is None else value


def plane_shuffle_xor(value: Any, mask: Any) -> Any:
    """The value of the unit whose place differs from this one's by these bits."""
    return exchanges.among_active(exchanges.shuffle, exchanges.SHUFFLE_XOR, value, mask)


def plane_shuffle_up(value: Any, distance: Any) -> Any:
    """The value of the unit `distance` places before this one."""
    return exchanges.among_active(exchanges.shuffle, exchanges.SHUFFLE_UP, value, distance)


def plane_shuffle_down(value: Any, distance: Any) -> Any:
    """The value of the unit `distance` places after this one."""
    return exchanges.among_active(exchanges.shuffle, exchanges.SHUFFLE_DOWN, value, distance)


def plane_all(condition: Any) -> Any:
    """Whether it holds in every unit."""
    return exchanges.uniform(exchanges.among_active(exchanges.vote, exchanges.ALL, operator.and_, bool_(condition)))


def plane_any(condition: Any) -> Any:
    """Whether it holds in some unit."""
    return exchanges.uniform(exchanges.among_active(exchanges.vote, exchanges.ANY, operator.or_, bool_(condition)))


def plane_ballot(condition: Any) -> Any:
    """A u32 with a bit for each unit in which it holds."""
    if (condition := bool_(condition)).type.width > 1:
        raise TypeError(f"a ballot takes one bool, not {condition.type}")
    return exchanges.uniform(exchanges.among_active(exchanges.ballot, condition))


def plane_elect() -> Any:
    """True in exactly one unit, the same each time."""
    return exchanges.among_active(exchanges.elect)


def plane_reduce(combine: Combine, value: Any) -> Any:
    """Combines the values of all units, for all. `combine` must commute, and may take tuples."""
    return exchanges.among_active(exchanges.reduce, combine, value)


def plane_scan(combine: Combine, value: Any, start: Any = None) -> Any:
    """Combines the values up to this unit's. With `start`, which the first unit gets, its own is left out."""
    return exchanges.among_active(exchanges.scan, combine, value, start)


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
