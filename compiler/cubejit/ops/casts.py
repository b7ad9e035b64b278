"""Constants, conversions, and the promotion of operands to one type."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from cubejit.dtypes import numpy_dtype
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Constant, Op, Value, portable
from cubejit.ir.types import Type, bool_, e2m1x2, f32, i64, make_type, promote, type_of

__all__ = ["bitcast", "cast", "reinterpret", "select"]

NUMBERS = (int, float, np.number, np.bool_)

_CONVERT = portable("cast", "{T}({0})", lanewise=True, cpu_lines="__builtin_convertvector({0}, {T})")
_TRUNCATE = _CONVERT._replace(
    model="truncated<{T}>({0})",
    model_support=(
        """template <class T, class Float> T truncated(Float given) {  // a GPU saturates to 32 or 64 bits
    const double value = given;
    const bool is_signed = T(-1) < 0;
    const u64 highest = ~0ull >> ((sizeof(T) == 8 ? 0 : 32) + is_signed), lowest = is_signed ? ~highest : 0;
    if (value != value) return sizeof(T) == 8 ? 1ull << 63 : sizeof given == 8 ? 1u << 31 : 0;
    return value >= highest ? highest : value <= i64(lowest) ? lowest : value < 0 ? i64(value) : u64(value);
}""",
    ),
)
# Before version 14, g++ widens each half of a line by itself and then joins them.
_WIDEN = Op("cast", cpu='asm("vpmov{fill}x{sizes} %1, %0" : "=v"({r}) : "vm"({0}));', is_pure=True, has_fallback=True)
_SIZE_LETTERS = {8: "b", 16: "w", 32: "d", 64: "q"}
_REINTERPRET = portable("reinterpret", "COPY_BITS({r}, {0});")
_BITCAST = portable("bitcast", "COPY_BITS({r}, {0});", lanewise=True, cpu_lines="({T}){0}")
_SPLAT = portable("splat", "{0}", lanewise=True, cpu_lines="{0} - {T}{{}}")
_SELECT = portable("select", "{0} ? {1} : {2}", lanewise=True, cpu_lines="{0} ? {1} : {2}")


class Extensions:
    """What is built on arithmetic, which is built on this file. complexes.py and narrow_floats.py set these."""

    convert_complex: Callable[[Any, Type], Any]
    part_by_part: Callable[[Callable, Any, Any], Any]
    convert_narrow: Callable[[Value, Type], Any]
    convert_packed: Callable[[Value, Type], Any]


def is_number(value: Any) -> bool:
    return isinstance(value, (Value, *NUMBERS))


def common_type(*operands: Any) -> Type:
    """Python's numbers take the type of the other operands where they can; else they are bool, i64 or f32."""
    types, literals = [], []
    for operand in operands:
        if isinstance(operand, Value):
            types.append(operand.type)
        elif isinstance(operand, np.generic):
            types.append(type_of(operand.dtype))
        elif isinstance(operand, (int, float)):
            literals.append(bool_ if isinstance(operand, bool) else i64 if isinstance(operand, int) else f32)
        else:
            raise TypeError(f"a number or a line is needed here, not {operand!r}")
    type = reduce(promote, types or literals)
    for literal in literals:
        if (literal.is_float and not type.is_float) or type.is_bool:
            type = promote(type, literal)
    return type


def unify(*operands: Any) -> list[Value]:
    type = common_type(*operands)
    return [cast(operand, type) for operand in operands]


def integer(value: Any, role: str) -> Any:
    """An i64, from any integer scalar."""
    if isinstance(value, Value) and value.type is i64:
        return value
    type = common_type(value)
    if not type.is_integer or type.width > 1:
        raise TypeError(f"{role} must be an integer, not {type}")
    return cast(value, i64)


def cast(value: Any, type: Type) -> Any:
    """Converts between any two types.

    A line keeps its width if `type` is a scalar type, and a scalar fills all lanes if `type` is a line's.
    """
    if isinstance(value, Value) and value.type is type:
        return value
    if type.is_complex or (not isinstance(value, Value) and _is_complex(value)):
        return Extensions.convert_complex(value, type)
    if not isinstance(value, Value):
        value = _constant(value, f32 if type.is_storage else type.scalar)
    source = value.type
    if source is type:
        return value
    if (source.kind == e2m1x2.kind) != (type.kind == e2m1x2.kind):
        return Extensions.convert_packed(value, type)
    if source.width == 1 < type.width:
        if type.is_bool:
            return cast(bool_(value), make_type("i", type.bits, type.width)) != 0
        return emit(_SPLAT, type, cast(value, type.scalar))
    if type.width not in (1, source.width):
        raise TypeError(f"cannot convert {source} to {type}")
    if type.is_bool and not source.is_bool:
        return cast((f32(value) if source.is_storage else value) != 0, type)
    if type is bool_:
        return value
    return _converted(value, type.line(source.width))


Type.__call__ = lambda type, value: cast(value, type)  # type: ignore[method-assign, assignment]


def bitcast(value: Any, type: Type) -> Any:
    """The same bits as another type of the same size, lane by lane."""
    (value,) = unify(value)
    if value.type.bits != type.bits or value.type.is_bool or type.is_bool or type.is_complex:
        raise TypeError(f"cannot read the bits of {value.type} as {type}")
    return emit(_BITCAST, type.line(value.type.width), value)


def reinterpret(value: Any, type: Type) -> Any:
    """All the bits of a scalar or a line, as lanes of another size."""
    (value,) = unify(value)
    width, rest = divmod(value.type.bytes, type.scalar.bytes)
    if rest or type.width not in (1, width) or value.type.is_bool or type.is_bool or type.is_complex:
        raise TypeError(f"cannot read the bits of {value.type} as {type}")
    kernel = builder()
    value = kernel.originals.get(value.name, value)
    if value.type is type.line(width):
        return value
    result = emit(_REINTERPRET, type.line(width), value)
    kernel.originals[result.name] = value
    return result


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """One or the other, lane by lane. Both are computed."""
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    if _is_complex(if_true) or _is_complex(if_false):
        return Extensions.part_by_part(partial(select, condition), if_true, if_false)
    type = promote(common_type(if_true, if_false), bool_.line(condition.type.width))
    mask = cast(condition, make_type("bool", type.bits, condition.type.width))
    return emit(_SELECT, type, mask, cast(if_true, type), cast(if_false, type))


def _is_complex(value: Any) -> bool:
    return isinstance(value, (complex, np.complexfloating)) or (isinstance(value, tuple) and hasattr(value, "imag"))


def _constant(number: Any, type: Type) -> Value:
    if not isinstance(number, NUMBERS):
        raise TypeError(f"cannot convert {number!r} to {type}")
    if type.is_bool:
        text = "true" if number else "false"
    elif type.is_half:
        text = hex(np.array(float(number)).astype(numpy_dtype(type.name)).view(np.uint16))
    elif type.is_float:
        text = repr(float(number)) if math.isfinite(number) else f"FLOAT_{number}".upper().replace("FLOAT_-", "-FLOAT_")
    elif not type.lowest <= (number := int(number)) <= type.highest:
        raise OverflowError(f"{number} does not fit {type}")
    else:
        return Constant(type, number)
    return Value(type, f"{type}({text})")


def _converted(value: Any, type: Type) -> Value:
    source = value.type
    if source is type:
        return value
    if source.is_bool and not type.is_bool:
        return select(value, type(1), type(0))
    if any(each.is_half or each.is_storage for each in (source, type)):
        return Extensions.convert_narrow(value, type)
    if _widens_in_one_instruction(source, type):
        sizes = _SIZE_LETTERS[source.bits] + _SIZE_LETTERS[type.bits]
        return emit(_WIDEN, type, value, fill="s" if source.kind == "i" else "z", sizes=sizes)
    if source.width > 1 and (step := _step_between(source, type)):
        return _converted(emit(_CONVERT, step, value), type)
    return emit(_TRUNCATE if source.is_float and type.is_integer else _CONVERT, type, value)


def _widens_in_one_instruction(source: Type, type: Type) -> bool:
    target = builder().target
    is_widening = source.is_integer and type.is_integer and source.width > 1 and source.bits < type.bits
    return is_widening and "avx2" in target.features and source.bytes >= 8 and 16 <= type.bytes <= target.line_bytes


def _step_between(source: Type, type: Type) -> Type | None:
    """g++ converts lane by lane unless the size at most doubles or halves, and only within a kind."""
    if not source.is_float and source.bits * (1 if type.is_float else 2) < type.bits:
        return make_type("bool" if source.is_bool else "i", source.bits * 2, source.width)
    if not type.is_float and type.bits * 2 < source.bits:
        return make_type("bool" if type.is_bool else "i", source.bits // 2, source.width)
    return None
