"""Constants, conversions, and the promotion of operands to one type."""

import math
from functools import reduce
from typing import Any

import numpy as np

from cubejit.dtypes import numpy_dtype
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value, portable
from cubejit.ir.types import Type, bf16, bool_, f16, f32, i64, make_type, promote, type_of, u16, u32

__all__ = ["bitcast", "cast", "select"]

NUMBERS = (int, float, np.number, np.bool_)

_CONVERT = portable("cast", "{T}({0})", lanewise=True, cpu_lines="__builtin_convertvector({0}, {T})")
_BITCAST = portable("bitcast", "COPY_BITS({r}, {0});", lanewise=True, cpu_lines="({T}){0}")
_SPLAT = portable("splat", "{0}", lanewise=True, cpu_lines="{0} - {T}{{}}")
_SELECT = portable("select", "{0} ? {1} : {2}", lanewise=True, cpu_lines="{0} ? {1} : {2}")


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


def integer(value: Any, role: str) -> Value:
    """An i64, from any integer scalar."""
    type = common_type(value)
    if not type.is_integer or type.width > 1:
        raise TypeError(f"{role} must be an integer, not {type}")
    return cast(value, i64)


def cast(value: Any, type: Type) -> Any:
    """A line keeps its width if `type` is a scalar type, and a scalar fills all lanes if `type` is a line's."""
    if not isinstance(value, Value):
        value = _constant(value, type.scalar)
    source = value.type
    if source is type:
        return value
    if source.width == 1 < type.width:
        if type.is_bool:
            return cast(bool_(value), make_type("i", type.bits, type.width)) != 0
        return emit(_SPLAT, type, cast(value, type.scalar))
    if type.width not in (1, source.width):
        raise TypeError(f"cannot convert {source} to {type}")
    if type.is_bool and not source.is_bool:
        return cast(value != 0, type)
    if type is bool_:
        return value
    return _converted(value, type.line(source.width))


def bitcast(value: Any, type: Type) -> Any:
    """The same bits as another type of the same size, lane by lane."""
    (value,) = unify(value)
    if value.type.bits != type.bits or value.type.is_bool or type.is_bool:
        raise TypeError(f"cannot read the bits of {value.type} as {type}")
    return emit(_BITCAST, type.line(value.type.width), value)


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """One or the other, lane by lane. Both are computed."""
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    type = promote(common_type(if_true, if_false), bool_.line(condition.type.width))
    mask = cast(condition, make_type("bool", type.bits, condition.type.width))
    return emit(_SELECT, type, mask, cast(if_true, type), cast(if_false, type))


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
        text = str(number) if abs(number) < 1 << 63 else f"{number % (1 << 64):#x}ull"
    return Value(type, f"{type}({text})")


def _converted(value: Any, type: Type) -> Value:
    source = value.type
    if source is type:
        return value
    if source.is_bool and not type.is_bool:
        return select(value, type(1), type(0))
    if source.is_half:
        return cast(_from_bf16(value) if source.kind == "bf" else _from_f16(value), type)
    if type.is_half:
        return _to_bf16(f32(value)) if type.kind == "bf" else _to_f16(f32(value))
    if source.width > 1 and (step := _step_between(source, type)):
        return _converted(emit(_CONVERT, step, value), type)
    return emit(_CONVERT, type, value)


def _step_between(source: Type, type: Type) -> Type | None:
    """g++ converts lane by lane unless the size at most doubles or halves, and only within a kind."""
    if not source.is_float and source.bits * (1 if type.is_float else 2) < type.bits:
        return make_type("bool" if source.is_bool else "i", source.bits * 2, source.width)
    if not type.is_float and type.bits * 2 < source.bits:
        return make_type("bool" if type.is_bool else "i", source.bits // 2, source.width)
    return None


# Halves are stored as 16 bits and computed on as f32.
_FROM_F16 = Op(
    "cast",
    cpu='asm("vcvtph2ps %1, %0" : "=v"({r}) : "v"({0}));',
    cuda='asm("cvt.f32.f16 %0, %1;" : "=f"({r}) : "h"({0}));',
)
_TO_F16 = Op(
    "cast",
    cpu='asm("vcvtps2ph $0, %1, %0" : "=v"({r}) : "v"({0}));',
    cuda='asm("cvt.rn.f16.f32 %0, %1;" : "=h"({r}) : "f"({0}));',
)


def _f16_instruction(op: Op, value: Value, type: Type) -> Value | None:
    target, width = builder().target, value.type.width
    if target.is_cuda or ("f16c" in target.features and 8 <= width <= target.line_bytes // 4):
        return emit(op._replace(lanewise=target.is_cuda), type.line(width), value)
    return None


def _from_f16(value: Value) -> Value:
    if (result := _f16_instruction(_FROM_F16, value, f32)) is not None:
        return result
    bits = u32(bitcast(value, u16))
    shifted = (bits & 0x7FFF) << 13
    normal = shifted + select(shifted >= 0x7C00 << 13, u32(224 << 23), u32(112 << 23))
    subnormal = bitcast(bitcast(shifted + (113 << 23), f32) - 2.0**-14, u32)
    return bitcast(select(shifted < 0x400 << 13, subnormal, normal) | (bits & 0x8000) << 16, f32)


def _to_f16(value: Value) -> Value:
    if (result := _f16_instruction(_TO_F16, value, f16)) is not None:
        return result
    bits = bitcast(value, u32)
    size = bits & 0x7FFFFFFF
    normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    subnormal = bitcast(bitcast(size, f32) + 0.5, u32) - (126 << 23)  # the addition does the rounding
    special = select(size > 0x7F800000, u32(0x7E00), u32(0x7C00))
    code = select(size >= 143 << 23, special, select(size < 113 << 23, subnormal, normal))
    return bitcast(u16(code | bits >> 16 & 0x8000), f16)


def _from_bf16(value: Value) -> Value:
    return bitcast(u32(bitcast(value, u16)) << 16, f32)


def _to_bf16(value: Value) -> Value:
    bits = bitcast(value, u32)
    nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
    return bitcast(u16(select(value != value, bits | 0x400000, nearest_even) >> 16), bf16)
