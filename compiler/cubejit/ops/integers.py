"""Integer operations that a GPU has as one instruction."""

from typing import Any

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op
from cubejit.ir.types import i32, make_type, u32
from cubejit.ops.casts import reinterpret, select, unify
from cubejit.ops.lines import line

__all__ = ["dp4a", "saturating_add", "saturating_sub"]

_DP4A = Op(
    "dp4a",
    ptx="dp4a.${a}32.${b}32 $r, $0, $1, $2;",
    is_pure=True,
    model="{r} = {2}; LANES(4) {r} += {0}[lane] * {1}[lane];",
    has_fallback=True,
)


def _saturating_op(name: str, symbol: str) -> Op:
    model = f"{{T}}(__builtin_fmin(__builtin_fmax(f64({{0}}) {symbol} {{1}}, -0x1p31), 0x1p31 - 1))"
    return Op(f"saturating_{name}", ptx=f"{name}.sat.s32 $r, $0, $1;", is_pure=True, model=model, has_fallback=True)


_ADD, _SUBTRACT = _saturating_op("add", "+"), _saturating_op("sub", "-")


def dp4a(a: Any, b: Any, total: Any = 0) -> Any:
    """`total` plus the dot product of four bytes by four: lines of i8 or u8, or such packed in an i32 or a u32."""
    a, b = _four_bytes(a), _four_bytes(b)
    type = u32 if a.type.kind == b.type.kind == "u" else i32
    if builder().target.has(_DP4A):
        signs = {name: "s" if each.type.kind == "i" else "u" for name, each in (("a", a), ("b", b))}
        return emit(_DP4A, type, a, b, type(total), **signs)
    return sum(type(a) * type(b), type(total))


def saturating_add(a: Any, b: Any) -> Any:
    """The sum of two integers, or the limit of their type that it would pass."""
    a, b = _integers(a, b)
    if a.type.scalar is i32 and builder().target.has(_ADD):
        return line(emit(_ADD, i32, *pair) for pair in zip(a, b, strict=True))
    return _clamped(a + b, a, b >= 0)


def saturating_sub(a: Any, b: Any) -> Any:
    """The difference of two integers, or the limit of their type that it would pass."""
    a, b = _integers(a, b)
    if a.type.scalar is i32 and builder().target.has(_SUBTRACT):
        return line(emit(_SUBTRACT, i32, *pair) for pair in zip(a, b, strict=True))
    return _clamped(a - b, a, b < 0)


def _clamped(wrapped: Any, start: Any, rises: Any) -> Any:
    type = wrapped.type
    return select(rises, select(wrapped < start, type.highest, wrapped), select(wrapped > start, type.lowest, wrapped))


def _integers(a: Any, b: Any) -> list[Any]:
    values = unify(a, b)
    if not values[0].type.is_integer:
        raise TypeError(f"saturating arithmetic takes integers, not {values[0].type}")
    return values


def _four_bytes(value: Any) -> Any:
    type = unify(value)[0].type
    if not type.is_integer or type.bytes != 4 or type.bits == 16:
        raise TypeError(f"dp4a takes i32, u32, i8x4 or u8x4, not {type}")
    return reinterpret(value, make_type(type.kind, 8))
