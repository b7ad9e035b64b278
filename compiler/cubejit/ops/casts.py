"""The promotion of operands to one type, and the casts that kernels call. conversions.py does the converting."""

from functools import reduce
from typing import Any

import numpy as np

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Value, portable
from cubejit.ir.types import Type, bool_, f32, f64, i64, make_type, promote, type_of
from cubejit.ir.values import gives_python_float

__all__ = ["bitcast", "cast", "reinterpret", "select"]

NUMBERS = (int, float, np.generic)

_REINTERPRET = portable("reinterpret", "COPY_BITS({r}, {0});")
_BITCAST = portable("bitcast", "COPY_BITS({r}, {0});", lanewise=True, cpu_lines="({T}){0}")
_SELECT = portable("select", "{0} ? {1} : {2}", lanewise=True, cpu_lines="{0} ? {1} : {2}")


def is_number(value: Any) -> bool:
    return isinstance(value, (Value, *NUMBERS))


def is_complex(value: Any) -> bool:
    return isinstance(value, (complex, np.complexfloating)) or (isinstance(value, tuple) and hasattr(value, "imag"))


def common_type(*operands: Any) -> Type:
    """Python's numbers take the type of the other operands where they can; else they are bool, i64 or a float."""
    types, literals = [], []
    for operand in operands:
        if isinstance(operand, Value):
            types.append(f32.line(operand.type.width) if operand.is_python_float else operand.type)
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
    if type.is_float and builder().lessons.has_wide_floats and gives_python_float(operands):
        return f64.line(type.width)
    return type


def unify(*operands: Any) -> list[Value]:
    type = common_type(*operands)
    if type.is_float and gives_python_float(operands):
        return [marked(cast(operand, type), is_python_float=True) for operand in operands]
    return [cast(operand, type) for operand in operands]


def marked(value: Value, is_python_float: bool) -> Value:
    """The same value as a Python float, or as one with its type's precision."""
    if value.is_python_float == is_python_float:
        return value
    return Value(value.type, value.name, value.block, is_python_float)


def with_fixed_size(value: Any) -> Value:
    """For what reads a value's bits. There a Python float is an f32, whatever else the kernel has."""
    return cast(value, f32) if gives_python_float([value]) else unify(value)[0]


def integer(value: Any, role: str) -> Any:
    """An i64, from any integer scalar."""
    if isinstance(value, Value) and value.type is i64:
        return value
    type = common_type(value)
    if not type.is_integer or type.width > 1:
        raise TypeError(f"{role} must be one integer, not {type}; convert it with int(), and divide with //")
    return cast(value, i64)


def cast(value: Any, type: Type) -> Any:
    """Converts between any two types.

    A line keeps its width if `type` is a scalar type, and a scalar fills all lanes if `type` is a line's.
    """
    if isinstance(value, Value) and value.type is type and not value.is_python_float:
        return value
    return builder().operators["convert"](value, type)


def bitcast(value: Any, type: Type) -> Any:
    """The same bits as another type of the same size, lane by lane."""
    value = with_fixed_size(value)
    if value.type.bits != type.bits or value.type.is_bool or type.is_bool or type.is_complex:
        raise TypeError(f"cannot read the bits of {value.type} as {type}")
    return emit(_BITCAST, type.line(value.type.width), value)


def reinterpret(value: Any, type: Type) -> Any:
    """All the bits of a scalar or a line, as lanes of another size."""
    value = with_fixed_size(value)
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
    if is_complex(if_true) or is_complex(if_false):
        return builder().operators["select_complex"](condition, if_true, if_false)
    type = promote(common_type(if_true, if_false), bool_.line(condition.type.width))
    mask = cast(condition, make_type("bool", type.bits, condition.type.width))
    is_python_float = gives_python_float((if_true, if_false))
    return emit(_SELECT, type, mask, *(marked(cast(each, type), is_python_float) for each in (if_true, if_false)))
