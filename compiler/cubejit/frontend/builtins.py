"""Python's built-in names as a kernel sees them, and what stands in for `math` and NumPy on run-time values."""

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from cubejit.frontend import logic
from cubejit.frontend.logic import is_run_time
from cubejit.frontend.ranges import Range, any_range
from cubejit.ir.types import Type, type_of
from cubejit.ir.values import ComptimeNeeded, Dimension, Value
from cubejit.ops import maths
from cubejit.ops.arithmetic import maximum, minimum
from cubejit.ops.casts import cast, select
from cubejit.ops.memory import Array
from cubejit.ops.printing import Text, print_at_run_time

_SAME_NAMES = ("sqrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")
_NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"


def _extreme(at_comptime: Callable, at_run_time: Callable) -> Callable:
    def extreme(*operands: Any, **options: Any) -> Any:
        items = list(operands[0] if len(operands) == 1 else operands)
        if "key" in options or not any(map(is_run_time, items)):
            return at_comptime(items, **options)
        return reduce(at_run_time, items)

    return extreme


def _length(thing: Any) -> Any:
    if isinstance(thing, Array) and thing.rank:
        return thing.shape[0]
    return thing.type.width if isinstance(thing, Value) and thing.type.width > 1 else len(thing)


def _logarithm(value: Any, base: Any = None) -> Any:
    return maths.log(value) if base is None else maths.log(value) / maths.log(base)


def _on_python_floats(function: Callable) -> Callable:
    return lambda *operands: function(*(maths.to_float(x) if isinstance(x, Value) else float(x) for x in operands))


def _comptime_text(thing: Any) -> Any:
    if is_run_time(thing):
        raise ComptimeNeeded(thing, "text is made at compile time; give print the value itself, or an f-string")
    return int(thing) if type(thing) is Dimension else thing


def _unknown_to_kernels(*operands: Any, **options: Any) -> Any:
    return np.asarray(next(filter(is_run_time, operands)))  # this raises, with the remedy


def _is_finite(value: Any) -> Any:
    return ~(maths.isnan(value) | maths.isinf(value))


_MATH: dict[Any, Callable] = {
    **{getattr(math, name): getattr(maths, name) for name in (*_SAME_NAMES, "erf", "atan2")},
    math.log: _logarithm,
    math.pow: operator.pow,
    math.fabs: abs,
}
# What a call runs if one of its arguments is a run-time value.
_WITH_VALUES: dict[Any, Callable] = {
    int: maths.to_integer,
    float: maths.to_float,
    bool: logic.truth,
    **dict.fromkeys([str, repr, format], lambda value, *_: _comptime_text(value)),
    **{function: _on_python_floats(ours) for function, ours in _MATH.items()},
    **{getattr(np, name): getattr(maths, name) for name in (*_SAME_NAMES, "log", "floor", "ceil", "trunc", "rint")},
    **{getattr(np, name): partial(cast, type=type_of(np.dtype(name))) for name in _NUMPY_TYPES.split()},
    **dict.fromkeys([math.isnan, np.isnan], maths.isnan),
    **dict.fromkeys([math.isinf, np.isinf], maths.isinf),
    **dict.fromkeys([math.isfinite, np.isfinite], _is_finite),
    np.abs: abs,
    np.minimum: minimum,
    np.maximum: maximum,
    np.where: select,
}


def _for_any_arguments(function: Callable, with_values: Callable) -> Callable:
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_run_time, args)):
            return with_values(*args, **kwargs)
        return function(*(int(each) if type(each) is Dimension else each for each in args), **kwargs)

    return call


# By id, since what a kernel calls need not be hashable.
_STAND_INS: dict[int, Callable] = {
    **{id(function): _for_any_arguments(function, ours) for function, ours in _WITH_VALUES.items()},
    id(len): _length,
    id(range): any_range,
    id(any): logic.any_of,
    id(all): logic.all_of,
    id(print): print_at_run_time,
    id(map): lambda function, *iterables: map(_callee(function), *iterables),
}


def _callee(function: Any) -> Any:
    """Only calls are replaced, so that `int` is still a class in `isinstance(x, int)`."""
    if id(function) in _STAND_INS:
        return _STAND_INS[id(function)]
    return _for_any_arguments(function, _unknown_to_kernels) if isinstance(function, np.ufunc) else function


BUILTINS = vars(builtins) | {
    "min": _extreme(min, minimum),
    "max": _extreme(max, maximum),
    # frontend/rewriting.py writes the calls of these.
    "__if__": logic.choose,
    "__and__": logic.both,
    "__or__": logic.either,
    "__not__": logic.negation,
    "__truth__": logic.truth,
    "__in__": logic.is_in,
    "__is__": logic.is_identical,
    "__callee__": _callee,
    "__looped__": lambda function: Range if function is range else _callee(function),
    "__formatted__": _comptime_text,
    "__text__": Text.of_pieces,
    "__annotated__": lambda annotation, value: annotation(value) if isinstance(annotation, Type) else value,
}
