"""Functions of floats, lane by lane. An integer counts as a Python float."""

import math
from collections.abc import Callable
from typing import Any

from cubejit.ir.builder import builder
from cubejit.ir.nodes import Op, Value, portable
from cubejit.ir.types import f32, i32, i64, make_type
from cubejit.ir.values import known_integer
from cubejit.ops.arithmetic import FLOATS, INTEGERS, as_floats, elementwise
from cubejit.ops.casts import bitcast, cast, common_type, marked, select, unify

__all__ = [
    "atan2", "ceil", "cos", "erf", "exp", "exp2", "expm1", "floor", "fma", "isinf", "isnan", "log", "log1p", "log2",
    "log10", "rint", "rsqrt", "sin", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def _from_libm(name: str, arity: int = 1) -> Callable[..., Any]:
    call = f"{name}{{f}}({', '.join(f'{{{index}}}' for index in range(arity))})"
    op = Op(name, cpu="__builtin_" + call, cuda=call, model="__builtin_" + call, lanewise=True)

    def function(*operands: Any) -> Any:
        if len(operands) != arity:
            raise TypeError(f"{name} takes {arity} operands, not {len(operands)}")
        return elementwise(op, FLOATS, *as_floats(*operands))

    function.__name__ = function.__qualname__ = name
    return function


sqrt, _exp, exp2, expm1, log, log2, log1p = map(_from_libm, ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p"))
log10, sin, cos, tan, tanh, erf = map(_from_libm, ("log10", "sin", "cos", "tan", "tanh", "erf"))
floor, ceil, trunc, rint = map(_from_libm, ("floor", "ceil", "trunc", "rint"))
atan2, fma, _float_power = _from_libm("atan2", 2), _from_libm("fma", 3), _from_libm("pow", 2)

_INTEGER_POWER = portable(
    "**",
    "integer_power({0}, {1})",
    lanewise=True,
    support="""template <class T> INLINE T integer_power(T base, T exponent) {
    u64 product = 1, square = base;
    for (u64 rest = exponent; rest; rest >>= 1, square *= square) product *= rest & 1 ? square : 1;
    return T(product);
}""",
)

_LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # a sum with it keeps no fraction
_EXP_OF_ZERO, _EXP_OF_INFINITY = -104, 89  # in f32, past these


def exp(value: Any) -> Any:
    """e to that power. On a CPU, a line of f32 or halves takes vector instructions, and is within 2 ulp."""
    (x,) = as_floats(value)
    type, is_python_float = x.type, x.is_python_float
    if builder().target.is_cuda or type.width == 1 or type.bits == 64 or type.is_storage:
        return _exp(x)
    # libm would take a lane at a time. This is 2^n times a series in the rest.
    x = f32(x)
    vanishes = x < _EXP_OF_ZERO
    x = select(vanishes, 0, select(x > _EXP_OF_INFINITY, _EXP_OF_INFINITY, x))  # an underflow costs 100 cycles
    shifted = x * math.log2(math.e) + _ROUNDER
    whole, n = shifted - _ROUNDER, bitcast(shifted, i32) - bitcast(f32(_ROUNDER), i32)
    rest = x - whole * _LN2_HIGH - whole * (math.log(2) - _LN2_HIGH)
    series = 1 / math.factorial(7)
    for degree in range(6, -1, -1):
        series = series * rest + 1 / math.factorial(degree)
    for half in (n >> 1, n - (n >> 1)):  # 2^n itself may not be an f32
        series = series * bitcast(half + 127 << 23, f32)
    return marked(type(select(vanishes, 0, series)), is_python_float)


def rsqrt(value: Any) -> Any:
    return 1 / sqrt(value)


def isnan(value: Any) -> Any:
    (value,) = unify(value)
    value = marked(value, is_python_float=False)
    return value != value


def isinf(value: Any) -> Any:
    return abs(as_floats(value)[0]) == float("inf")


def absolute(value: Any) -> Any:
    type = value.type
    if type.is_storage:
        raise TypeError(f"abs does not take {type}; convert it to f32 first")
    if type.is_float:
        bits = bitcast(type(value), make_type("u", type.bits))
        return marked(bitcast(bits & (1 << type.bits - 1) - 1, type), value.is_python_float)
    return select(value < 0, -value, value) if type.kind == "i" else value


def power(base: Any, exponent: Any) -> Any:
    """Integers stay integers, unless the exponent is negative. A comptime whole exponent multiplies."""
    known = known_integer(exponent)
    if known is not None and known >= 0:
        return _product(unify(base, exponent)[0], known)
    if known is not None or common_type(base, exponent).is_float:
        return _float_power(base, exponent)
    if exponent.type.kind == "i" and exponent.name not in builder().never_negative:
        raise TypeError(
            f"an integer to the power of {exponent} is an integer or a fraction, by the exponent's sign. "
            f"Write float(a) ** n for a float, or a ** cubejit.u{exponent.type.bits}(n) for an integer"
        )
    return elementwise(_INTEGER_POWER, INTEGERS, base, exponent)


def _product(base: Any, exponent: int) -> Any:
    if exponent < 2:
        return base if exponent else marked(base.type(1), base.is_python_float)
    root = _product(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def to_float(value: Value) -> Value:
    """Python's float(), which has all of an f64's digits."""
    builder().lessons.needs_wide_floats = True
    return marked(cast(value, common_type(0.0)), is_python_float=True)


def to_integer(value: Value, rounding: Callable[[Any], Any] | None = None) -> Value:
    """Python's int(), or with `rounding` its round(), math.floor() or math.ceil()."""
    return cast(rounding(value) if rounding and value.type.is_float else value, i64)
