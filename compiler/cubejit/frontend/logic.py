"""Python's logical operators and tests, which become branches when they meet a run-time value."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from cubejit.frontend.joins import Join, Watched, branch, close_result
from cubejit.frontend.lists import MergedList
from cubejit.frontend.ranges import Range
from cubejit.ir.builder import builder
from cubejit.ir.types import bool_, i64
from cubejit.ir.values import ComptimeNeeded, Dimension, Value
from cubejit.ops.casts import is_number

Lazy = Callable[[], Any]


def is_run_time(value: Any) -> bool:
    return isinstance(value, Value) and type(value) is not Dimension


def choose(condition: Any, then: Lazy, otherwise: Lazy) -> Any:
    if not is_run_time(condition):
        return then() if condition else otherwise()
    watched = Watched([then, otherwise])
    statement, join = branch(condition), Join(watched)
    for block, evaluate in (statement.then, then), (statement.otherwise, otherwise):
        watched.restore()
        with builder().inside(block):
            join.arrive({"result": evaluate()}, falls_through=True)
    return close_result(join)


def truth(value: Any) -> Any:
    return bool_(value) if is_run_time(value) else bool(value)


def negation(value: Any) -> Any:
    return ~bool_(value) if is_run_time(value) else not value


def both(first: Any, second: Lazy) -> Any:
    falsy = False if is_run_time(first) and first.type is bool_ else first
    return choose(first, second, lambda: falsy)


def either(first: Any, second: Lazy) -> Any:
    truthy = True if is_run_time(first) and first.type is bool_ else first
    return choose(first, lambda: truthy, second)


def any_of(items: Iterable[Any]) -> Any:
    return _first_to_decide(items, True)


def all_of(items: Iterable[Any]) -> Any:
    return _first_to_decide(items, False)


def _first_to_decide(items: Iterable[Any], decisive: bool) -> Any:
    """As in Python, a generator's later items are not computed once one has decided."""
    join, result = Join(Watched.behind(items)), not decisive
    for item in items:
        if is_run_time(item):
            arms = branch(item)
            with builder().inside(arms.then if decisive else arms.otherwise):
                join.arrive({"result": decisive})
        elif bool(item) == decisive:
            result = decisive
            break
    join.arrive({"result": result})
    return close_result(join)


def is_in(item: Any, container: Any) -> Any:
    if isinstance(container, Range) or (isinstance(container, range) and isinstance(item, Value)):
        start, stop, step = container.start, container.stop, container.step
        whole = i64(item)
        is_within = ((step > 0) & (start <= whole) & (whole < stop)) | ((step < 0) & (stop < whole) & (whole <= start))
        return is_within & ((whole - start) % step == 0) & (whole == item)
    if isinstance(item, Value) or (is_number(item) and isinstance(container, (list, tuple, Value))):
        return reduce(operator.or_, (item == each for each in container), False)
    return item in container


def is_identical(first: Any, second: Any) -> bool:
    for value, other in (first, second), (second, first):
        if isinstance(value, Value) and is_number(other):
            raise ComptimeNeeded(value, "`is` compares objects at compile time; write ==")
        if isinstance(value, MergedList) and isinstance(other, list) and value is not other:
            raise TypeError("which list this is depends on the path taken, so `is` cannot tell; keep a flag")
    return first is second
