"""Converts any value to any type: the one place that picks the way, and the plain conversions themselves."""

import math
from typing import Any

import numpy as np

from cubejit.dtypes import numpy_dtype
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Constant, Op, Value, portable
from cubejit.ir.types import Type, bool_, e2m1x2, f32, f64, make_type
from cubejit.ops.casts import NUMBERS, cast, is_complex, marked, select
from cubejit.ops.complexes import convert_complex
from cubejit.ops.narrow_floats import convert_narrow, convert_packed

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
_SPLAT = portable("splat", "{0}", lanewise=True, cpu_lines="{0} - {T}{{}}")


def convert(value: Any, type: Type) -> Any:
    """What `cast` does."""
    if type.is_complex or (not isinstance(value, Value) and is_complex(value)):
        return convert_complex(value, type)
    if not isinstance(value, Value):
        value = _constant(value, f32 if type.is_storage else type.scalar)
    elif value.is_python_float:
        # Past this point the digits that an f32 lacks would show.
        builder().lessons.needs_wide_floats |= type.scalar is f64 or not type.is_float
        value = marked(value, is_python_float=False)
    source = value.type
    if source is type:
        return value
    if (source.kind == e2m1x2.kind) != (type.kind == e2m1x2.kind):
        return convert_packed(value, type)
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


def _constant(number: Any, type: Type) -> Value:
    if not isinstance(number, NUMBERS):
        raise TypeError(f"a number is needed here, not {number!r}")
    if type.is_bool:
        text = "true" if number else "false"
    elif type.is_half:
        text = hex(np.array(float(number)).astype(numpy_dtype(type.name)).view(np.uint16))
    elif type.is_float:
        text = repr(float(number)) if math.isfinite(number) else f"FLOAT_{number}".upper().replace("FLOAT_-", "-FLOAT_")
    elif not type.lowest <= (number := int(number)) <= type.highest:
        raise OverflowError(f"{number} does not fit {type}; convert the other operand to a wider type, as with int()")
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
        return convert_narrow(value, type)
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
