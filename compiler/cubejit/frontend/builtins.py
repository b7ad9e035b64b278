"""Python's built-in names as a kernel sees them, with the calls that stand for its logical operators."""

import builtins
from collections.abc import Callable
from functools import reduce
from typing import Any

from cubejit.frontend.joins import Join, branch, close_result
from cubejit.ir.builder import builder
from cubejit.ir.nodes import Value
from cubejit.ir.types import Type, bool_
from cubejit.ops.arithmetic import maximum, minimum

Lazy = Callable[[], Any]


def _if(condition: Any, then: Lazy, otherwise: Lazy) -> Any:
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    statement, join = branch(condition), Join()
    for block, evaluate in (statement.then, then), (statement.otherwise, otherwise):
        with builder().inside(block):
            join.arrive({"result": evaluate()}, falls_through=True)
    return close_result(join)


def _and(first: Any, second: Lazy) -> Any:
    return _if(first, lambda: bool_(second()), lambda: False) if isinstance(first, Value) else first and second()


def _or(first: Any, second: Lazy) -> Any:
    return _if(first, lambda: True, lambda: bool_(second())) if isinstance(first, Value) else first or second()


def _extreme(at_comptime: Callable, at_run_time: Callable) -> Callable:
    def extreme(*operands: Any, **options: Any) -> Any:
        items = list(operands[0] if len(operands) == 1 else operands)
        if options or not any(isinstance(item, Value) for item in items):
            return at_comptime(items, **options)
        return reduce(at_run_time, items)

    return extreme


BUILTINS = vars(builtins) | {
    "min": _extreme(min, minimum),
    "max": _extreme(max, maximum),
    "__if__": _if,
    "__and__": _and,
    "__or__": _or,
    "__not__": lambda value: ~bool_(value) if isinstance(value, Value) else not value,
    "__annotated__": lambda annotation, value: annotation(value) if isinstance(annotation, Type) else value,
}
