"""Arithmetic and comparisons of run-time values. They mean what they do in NumPy: integers wrap, // and % floor."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value, portable
from cubejit.ir.types import Type, f32, make_type
from cubejit.ir.values import gives_python_float, known_integer
from cubejit.ops.casts import cast, common_type, select, unify

__all__ = ["maximum", "minimum"]

FLOATS, INTEGERS = ("f", "bf"), ("i", "u")
_BITS, _NUMBERS = ("bool", *INTEGERS), (*INTEGERS, *FLOATS)


def elementwise(op: Op, kinds: tuple[str, ...], *operands: Any) -> Any:
    """Applies `op` in the operands' common type. Halves are computed in f32, and rounded back."""
    values = unify(*operands)
    type = values[0].type
    if type.kind not in kinds:
        raise TypeError(_refusal(op, type))
    if type.is_half:
        return cast(elementwise(op, kinds, *map(f32, values)), type)
    if type.kind == "i" and type.bits >= 32 and op.name in ("+", "-", "*"):
        op = _wrapping(op, type.bits)
    return emit(op, type, *values, f="f" if type.bits == 32 else "")


def _refusal(op: Op, type: Type) -> str:
    if op.name == "//" and type.is_float:
        return f"// and % take integers, not {type}; write cubejit.floor(a / b), and a - b * cubejit.floor(a / b)"
    remedy = "convert it to f32 first" if type.is_storage else "convert it with int() first"
    return f"{op.name} does not take {type}; {remedy}"


@cache
def _wrapping(op: Op, bits: int) -> Op:
    """NVRTC has no -fwrapv: it takes a + 1 > a for granted, unless the sum is unsigned."""
    unsigned = (op.cuda or "").replace("{0}", f"u{bits}({{0}})")
    return op._replace(cuda=f"{{T}}({unsigned})")


def next_count(counter: Value, step: Any) -> Value:
    """A loop's counter does not wrap, and NVRTC divides it more cheaply for knowing that."""
    return emit(_COUNT, counter.type, *unify(counter, step))


def as_floats(*operands: Any) -> list[Value]:
    return unify(*operands, 1.0)[:-1]


def _infix(symbol: str) -> Op:
    template = f"{{0}} {symbol} {{1}}"
    return portable(symbol, template, lanewise=True, cpu_lines=template)


def _prefix(symbol: str, for_lines: str | None = None) -> Op:
    return portable(symbol, symbol + "{0}", lanewise=True, cpu_lines=(for_lines or symbol) + "{0}")


def _arithmetic(symbol: str, kinds: tuple[str, ...], neutral: int | None = None) -> Callable[[Any, Any], Any]:
    op, commutes = _infix(symbol), symbol in "+*"

    def is_neutral(number: Any, value: Any) -> bool:
        return type(number) is int and number == neutral and value.type.is_integer

    def apply(a: Any, b: Any) -> Any:
        # Unrolled index arithmetic is full of + 0 and * 1, and the C++ compiler is slow to read them.
        if is_neutral(b, a):
            return a
        if commutes and is_neutral(a, b):
            return b
        return elementwise(op, kinds, a, b)

    return apply


def _shift(symbol: str) -> Callable[[Any, Any], Any]:
    within_width = _arithmetic(symbol, INTEGERS, neutral=0)

    def shift(value: Any, count: Any) -> Any:
        known = known_integer(count)
        if known is None:
            return within_width(value, count)
        if known < 0:
            raise ValueError(f"a shift count cannot be negative, and this is {known}")
        bits = common_type(value, count).bits
        if known < bits:
            return within_width(value, count)
        return within_width(within_width(unify(value, count)[0], bits - 1), 1)  # in one step C++ leaves it undefined

    return shift


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    op = _infix(symbol)

    def compare(a: Any, b: Any) -> Any:
        type = common_type(a, b)
        if type.is_storage:
            raise TypeError(f"{symbol} does not take {type}; convert it to f32 first")
        if type.is_half:
            a, b, type = cast(a, type), cast(b, type), f32.line(type.width)
        elif type.is_bool:  # true is -1 in a mask
            type = make_type("i", type.bits, type.width)
        elif gives_python_float((a, b)):  # in f32, 999999999 < 1e9 would be false
            builder().lessons.needs_wide_floats = True
        return emit(op, make_type("bool", type.bits, type.width), cast(a, type), cast(b, type))

    return compare


add = _arithmetic("+", _NUMBERS, neutral=0)
subtract = _arithmetic("-", _NUMBERS, neutral=0)
multiply = _arithmetic("*", _NUMBERS, neutral=1)
bitwise_and, bitwise_or, bitwise_xor = (_arithmetic(symbol, _BITS) for symbol in "&|^")
shift_left, shift_right = _shift("<<"), _shift(">>")
less, less_equal, greater, greater_equal, equal, not_equal = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

_COUNT = _infix("+")
_DIVIDE, _NEGATE, _INVERT, _NOT = _infix("/"), _prefix("-"), _prefix("~"), _prefix("!", for_lines="~")
# Dividing by 0, or the lowest integer by -1, would kill the process on x86.
_FLOOR_DIVIDE = portable(
    "//",
    "floor_divide({0}, {1})",
    lanewise=True,
    support="""template <class T> INLINE T floor_divide(T a, T b) {
    if (b == 0 || (T(-1) < T(1) && b == T(-1))) return b ? T(0 - u64(a)) : b;
    T quotient = a / b, rest = a % b;
    return quotient - (rest != 0 && (rest < T(1)) != (b < T(1)));
}""",
)


def quotient_and_rest(a: Any, b: Any) -> tuple[Any, Any]:
    if type(b) is int and b > 0 and not b & (b - 1) and a.type.is_integer:
        return a >> b.bit_length() - 1, a & b - 1
    if type(b) is int and b > 0 and a.type.is_integer:
        sign = f"{{0}} >> {a.type.bits - 1}" if a.type.kind == "i" else "0"  # flipping all bits takes a to -1 - a
        op = portable("//", f"{{T}}(u{a.type.bits}({{0}} ^ {sign}) / {{1}}) ^ {sign}", lanewise=True)
    else:
        op = _FLOOR_DIVIDE
    quotient = elementwise(op, INTEGERS, a, b)
    return quotient, select(b == 0, quotient, a - quotient * b)


def divide(a: Any, b: Any) -> Any:
    return elementwise(_DIVIDE, FLOATS, *as_floats(a, b))


def negate(value: Value) -> Any:
    return elementwise(_NEGATE, _NUMBERS, value)


def invert(value: Value) -> Any:
    return elementwise(_NOT if value.type.is_bool else _INVERT, _BITS, value)


def minimum(a: Any, b: Any) -> Any:
    """The lesser, or NaN if either is."""
    return _extreme("min", operator.lt, *unify(a, b))


def maximum(a: Any, b: Any) -> Any:
    """The greater, or NaN if either is."""
    return _extreme("max", operator.gt, *unify(a, b))


# Two instructions where g++ finds four. x86's own min and max give b if either is NaN, so lanes where a is are skipped.
_EXTREME_AVX512 = Op(
    "extreme",
    cpu='{{ u16 numbers; {r} = {0}; asm("vcmpord{p} %0, %0, %1; v{which}{p} %2, %0, %0%{{%1%}}" '
    ': "+v"({r}), "=&Yk"(numbers) : "v"({1})); }};',
)
# As one expression, g++ makes it one instruction. A NaN in b comes through, and one in a sets all bits: a NaN too.
_EXTREME_INTEGERS = Op("extreme", cpu="{0} {wins} {1} ? {0} : {1}")
_EXTREME_FLOATS = Op("extreme", cpu="({T})(({bits})({0} {wins} {1} ? {0} : {1}) | ({0} != {0}))")


def _extreme(which: str, wins: Callable[[Any, Any], Any], a: Any, b: Any) -> Value:
    type = a.type
    if type.is_float and not type.is_half and type.bytes == 64 and builder().target.has_avx512:
        return emit(_EXTREME_AVX512, type, a, b, which=which, p="ps" if type.bits == 32 else "pd")
    if type.width > 1 and type.kind in ("f", *INTEGERS) and not type.is_half and not builder().target.is_cuda:
        op, bits = _EXTREME_FLOATS if type.is_float else _EXTREME_INTEGERS, make_type("i", type.bits, type.width)
        return emit(op, type, a, b, wins="<" if which == "min" else ">", bits=bits)
    return select(wins(a, b) | (a != a) if type.is_float else wins(a, b), a, b)
