"""What Python's operators and conversions mean for a run-time value. `Value` and `Type` look them up here by name."""

import numbers
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cubejit.ir.builder import builder
from cubejit.ir.types import Type, i32, i64, u32
from cubejit.ir.values import Constant, Dimension, Value
from cubejit.ops import arithmetic, maths
from cubejit.ops.casts import cast, is_number
from cubejit.ops.complexes import as_complex, select_complex
from cubejit.ops.conversions import convert
from cubejit.ops.lines import lane_of, lanes_of

Binary = Callable[[Any, Any], Any]


def _binary(in_python: Binary, at_run_time: Binary) -> Binary:
    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, (complex, np.complexfloating)) or isinstance(b, (complex, np.complexfloating)):
            return in_python(as_complex(a), as_complex(b))
        if not (is_number(a) and is_number(b)):
            return _with_other_object(a, b)
        if type(a) in (Dimension, int) and type(b) in (Dimension, int):
            return _as_dimension(in_python(int(a), int(b)))
        return at_run_time(a, b)

    return apply


def _with_other_object(a: Any, b: Any) -> Any:
    """The other operand may know the operator. If it doesn't, Python takes == for false, which a number must not be."""
    for operand in a, b:
        if isinstance(operand, (numbers.Number, np.ndarray)):
            raise TypeError(f"a run-time value does not mix with {operand!r}; make that an int or a float")
    return NotImplemented


def _as_dimension(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_as_dimension, result))
    if type(result) is int:
        return Dimension(i64, Constant(i64, result).name, lambda: result)
    return result


def _power(base: Any, exponent: Any, modulus: Any = None) -> Any:
    if modulus is not None:
        raise TypeError("pow() takes no modulus at run time; multiply in a loop, with % in each round")
    return _binary(operator.pow, maths.power)(base, exponent)


def _round(value: Value, digits: int | None = None) -> Value:
    if digits is not None:
        raise TypeError("round() takes no digits at run time; write cubejit.rint(x * 100) / 100")
    return maths.to_integer(value, maths.rint)


def _call_type(value: Any, type: Type) -> Any:
    result = cast(value, type)
    if type is i32 or type is u32:
        builder().narrowed.append(result)
    return result


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": _binary(operator.add, arithmetic.add),
    "sub": _binary(operator.sub, arithmetic.subtract),
    "mul": _binary(operator.mul, arithmetic.multiply),
    "truediv": _binary(operator.truediv, arithmetic.divide),
    "floordiv": _binary(operator.floordiv, lambda a, b: arithmetic.quotient_and_rest(a, b)[0]),
    "mod": _binary(operator.mod, lambda a, b: arithmetic.quotient_and_rest(a, b)[1]),
    "divmod": _binary(divmod, arithmetic.quotient_and_rest),
    "pow": _power,
    "and": _binary(operator.and_, arithmetic.bitwise_and),
    "or": _binary(operator.or_, arithmetic.bitwise_or),
    "xor": _binary(operator.xor, arithmetic.bitwise_xor),
    "lshift": _binary(operator.lshift, arithmetic.shift_left),
    "rshift": _binary(operator.rshift, arithmetic.shift_right),
    "lt": _binary(operator.lt, arithmetic.less),
    "le": _binary(operator.le, arithmetic.less_equal),
    "gt": _binary(operator.gt, arithmetic.greater),
    "ge": _binary(operator.ge, arithmetic.greater_equal),
    "eq": _binary(operator.eq, arithmetic.equal),
    "ne": _binary(operator.ne, arithmetic.not_equal),
    "neg": lambda value: 0 - value if type(value) is Dimension else arithmetic.negate(value),
    "pos": lambda value: value,
    "invert": arithmetic.invert,
    "abs": maths.absolute,
    "round": _round,
    "trunc": maths.to_integer,
    "floor": partial(maths.to_integer, rounding=maths.floor),
    "ceil": partial(maths.to_integer, rounding=maths.ceil),
    "getitem": lane_of,
    "iter": lanes_of,
    "convert": convert,
    "call_type": _call_type,
    "select_complex": select_complex,
}
