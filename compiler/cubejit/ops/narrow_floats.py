"""Conversions of the floats that are narrower than f32, which all pass through it.

Each has an instruction on some targets, and integer arithmetic with the same result on the rest.
"""

import struct
from typing import Any, NamedTuple

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value
from cubejit.ir.types import Type, bf16, e2m1, e2m1x2, e8m0, f16, f32, f64, make_type, tf32, u8, u16, u32
from cubejit.ops.arithmetic import minimum
from cubejit.ops.casts import bitcast, cast, reinterpret, select
from cubejit.ops.lines import line

_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000  # of an f32


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    top: int  # the highest finite code
    has_infinity: bool = False  # the next code. The others above `top` are NaN

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign_bit(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    def __str__(self) -> str:
        return f"Format{{{', '.join(str(int(field)) for field in self)}}}"


FORMATS = {
    "f16": Format(5, 10, 0x7BFF, True),
    "bf16": Format(8, 7, 0x7F7F, True),
    "tf32": Format(8, 10, 0x3FBFF, True),  # in the high 19 bits
    "e4m3": Format(4, 3, 0x7E),
    "e5m2": Format(5, 2, 0x7B, True),
    "e3m2": Format(3, 2, 0x1F),
    "e2m3": Format(2, 3, 0x1F),
    "e2m1": Format(2, 1, 0x7),
}

# The simulator converts by the definition of a format, and so shares no trick with the arithmetic below.
FORMAT_MODEL = """struct Format { int exponent_bits, mantissa_bits; u32 top; bool has_infinity; };
static double decoded(u32 code, Format format) {
    const int m = format.mantissa_bits, e = format.exponent_bits, bias = (1 << e - 1) - 1;
    const u32 size = code & (1 << e + m) - 1, exponent = size >> m, mantissa = size & (1 << m) - 1;
    double value = __builtin_ldexp(exponent ? mantissa + (1 << m) : mantissa, int(exponent ? exponent : 1) - bias - m);
    if (size > format.top) value = format.has_infinity && size == format.top + 1 ? FLOAT_INF : FLOAT_NAN;
    return code >> e + m & 1 ? -value : value;
}
static double decoded_e8m0(u8 code) { return code == 255 ? FLOAT_NAN : __builtin_ldexp(1, code - 127); }
static u32 encoded(double value, Format format, bool saturates, bool ties_away = false) {
    const int m = format.mantissa_bits, e = format.exponent_bits, lowest = 2 - (1 << e - 1);
    if (value != value) return (1 << e + m) - 1;
    const double size = __builtin_fmin(__builtin_fabs(value), 1e60);
    const int exponent = size < __builtin_ldexp(1, lowest) ? lowest : __builtin_ilogb(size);
    const double steps = __builtin_ldexp(size, m - exponent);
    u32 code = (exponent - lowest << m) + u32(ties_away ? __builtin_round(steps) : __builtin_rint(steps));
    if (code > format.top) code = format.top + !saturates;
    return code | !!__builtin_signbit(value) << e + m;
}
static u32 encoded_e8m0(double value) {
    u32 code = 0;
    while (code < 255 && !(decoded_e8m0(code) >= __builtin_fabs(value))) code++;
    return code;
}"""


def _conversion(name: str, ptx: str, model: str, lowest_sm: int = 0) -> Op:
    gate = {"lowest_sm": lowest_sm, "is_specific": lowest_sm >= 100, "has_fallback": True}
    return Op(name, ptx=ptx, is_pure=True, model=model, model_support=(FORMAT_MODEL,), **gate)  # type: ignore[arg-type]


def _from_two(name: str, ptx: str, shift: int, lowest_sm: int) -> Op:
    """Takes two f32, and gives one register with the first in its low bits."""
    encode = "encoded_e8m0({%d})" if name == "e8m0" else f"encoded({{%d}}, {{format}}, {int(shift < 16)})"
    return _conversion(f"cast to {name}", ptx, f"{encode % 0} | {encode % 1} << {shift}", lowest_sm)


def _to_two(name: str, ptx: str, shift: int, lowest_sm: int) -> Op:
    """Takes one register with two codes, and gives two halves."""
    decode = "decoded_e8m0({0} >> %d)" if name == "e8m0" else "decoded({0} >> %d, {format})"
    low, high = (f"encoded({decode % at}, {{half}}, 0)" for at in (0, shift))
    return _conversion(f"cast from {name}", ptx, f"{low} | {high} << 16", lowest_sm)


_BYTE_FLOATS = {"e4m3": 89, "e5m2": 89, "e3m2": 100, "e2m3": 100}
_ENCODE_TWO = {
    **{name: _from_two(name, f"cvt.rn.{name}x2.f32 $r, $1, $0;", 16, 80) for name in ("f16", "bf16")},
    **{name: _from_two(name, f"cvt.rn.satfinite.{name}x2.f32 $r, $1, $0;", 8, sm) for name, sm in _BYTE_FLOATS.items()},
    "e8m0": _from_two("e8m0", "cvt.rp.ue8m0x2.f32 $r, $1, $0;", 8, 100),
    "e2m1": _from_two("e2m1", "{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, $1, $0; cvt.u16.u8 $r, b; }", 4, 100),
}
_DECODE_TWO = {
    **{name: _to_two(name, f"cvt.rn.f16x2.{name}x2 $r, $0;", 8, sm) for name, sm in _BYTE_FLOATS.items()},
    "e8m0": _to_two("e8m0", "cvt.rn.bf16x2.ue8m0x2 $r, $0;", 8, 100),
    "e2m1": _to_two("e2m1", "{ .reg .b8 b; cvt.u8.u16 b, $0; cvt.rn.f16x2.e2m1x2 $r, b; }", 4, 100),
}
_ENCODE = {
    "f16": _conversion("cast to f16", "cvt.rn.f16.f32 $r, $0;", "encoded({0}, {format}, 0)"),
    "tf32": _conversion("cast to tf32", "cvt.rna.tf32.f32 $r, $0;", "encoded({0}, {format}, 0, true) << 13", 80),
}
_DECODE_F16 = _conversion("cast from f16", "cvt.f32.f16 $r, $0;", "decoded({0}, {format})")
_ENCODE_F16C = Op("cast to f16", cpu='asm("vcvtps2ph $0, %1, %0" : "=v"({r}) : "v"({0}));', has_fallback=True)
_DECODE_F16C = Op("cast from f16", cpu='asm("vcvtph2ps %1, %0" : "=v"({r}) : "v"({0}));', has_fallback=True)


def convert_narrow(value: Value, type: Type) -> Any:
    """One of the two types is narrow, and they have one width."""
    source = value.type
    if source.is_half or source.is_storage:
        return cast(_widened(value), type)
    return _narrowed(_rounded_to_odd(value) if source.scalar is f64 and type.is_storage else f32(value), type.scalar)


def convert_packed(value: Any, type: Type) -> Any:
    """From or to e2m1x2, whose lanes hold two values each. A scalar becomes both."""
    if value.type.scalar is e2m1x2:
        codes = u16(bitcast(value, u8))
        return cast(reinterpret(codes & 15 | codes >> 4 << 8, e2m1), type)
    codes = reinterpret(cast(value, e2m1.line(max(value.type.width, 2))), u16)
    return cast(bitcast(u8(codes & 15 | codes >> 4 & 0xF0), e2m1x2), type)


def _has_f16c(value: Value) -> bool:
    target = builder().target
    return "f16c" in target.features and 8 <= value.type.width <= target.line_bytes // 4


def _widened(value: Any) -> Any:
    type, target = value.type.scalar, builder().target
    format, width = FORMATS.get(type.name), value.type.width
    if type is f16 and _has_f16c(value):
        return emit(_DECODE_F16C, f32.line(width), value)
    if type is f16 and target.is_cuda:
        return line(emit(_DECODE_F16, f32, lane, format=format) for lane in value)
    if (op := _DECODE_TWO.get(type.name)) and target.has(op):
        half, lanes = bf16 if type is e8m0 else f16, value if width > 1 else type.line(2)(value)
        pairs = u16(bitcast(e2m1x2(lanes), u8)) if type is e2m1 else reinterpret(lanes, u16)
        halves = reinterpret(line(emit(op, u32, two, format=format, half=FORMATS[half.name]) for two in pairs), half)
        return f32(halves if width > 1 else halves[0])
    code = u32(bitcast(value, make_type("u", type.bits)))
    if type is tf32 or type is bf16:
        return bitcast(code & 0xFFFFE000 if type is tf32 else code << 16, f32)
    if not format:  # e8m0 is an exponent alone
        return bitcast(code << 23 | select((code == 0) | (code == 255), u32(1 << 22), u32(0)), f32)
    return _decoded(code, format)


def _narrowed(value: Any, type: Type) -> Any:
    target, format, width = builder().target, FORMATS.get(type.name), value.type.width
    if type is f16 and _has_f16c(value):
        return emit(_ENCODE_F16C, f16.line(width), value)
    if (op := _ENCODE_TWO.get(type.name)) and target.has(op) and (width > 1 or type is not f16):
        lanes, register = list(value) if width > 1 else [value, value], make_type("u", 2 * type.bits)
        pairs = line(emit(op, register, *lanes[at : at + 2], format=format) for at in range(0, len(lanes), 2))
        codes = e2m1(bitcast(u8(pairs), e2m1x2)) if type is e2m1 else reinterpret(pairs, type)
        return codes if width > 1 else codes[0]
    if (op := _ENCODE.get(type.name)) and target.has(op):
        if type is tf32:  # the instruction only cuts a NaN short, which may leave infinity
            value = select(value != value, bitcast(u32(_MAGNITUDE), f32), value)
        return line(emit(op, type, lane, format=format) for lane in value)
    bits = bitcast(value, u32)
    size = bits & _MAGNITUDE
    if type is tf32:
        code = select(size > _INFINITY, u32(_MAGNITUDE), bits + 0x1000) & 0xFFFFE000
    elif type is bf16:
        code = select(size > _INFINITY, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    elif not format:  # e8m0 rounds up, and its code 0 is half of the least normal f32
        code = select(size <= 1 << 22, u32(0), minimum(size + 0x7FFFFF >> 23, 255))
    else:
        code = _encoded(bits, format, saturates=type is not f16)
    return bitcast(make_type("u", type.bits)(code), type)


def _decoded(code: Any, format: Format) -> Any:
    dropped, rebias = 23 - format.mantissa_bits, 127 - format.bias << 23
    size = (code & (1 << format.sign_bit) - 1) << dropped
    normal = select(size > format.top << dropped, size | _INFINITY, size + rebias)
    subnormal = bitcast(bitcast(size + (rebias + (1 << 23)), f32) - 2.0 ** (1 - format.bias), u32)
    return bitcast(select(size < 1 << 23, subnormal, normal) | code >> format.sign_bit << 31, f32)


def _encoded(bits: Any, format: Format, saturates: bool) -> Any:
    """To the nearest, and ties to even."""
    dropped, rebias, size = 23 - format.mantissa_bits, 127 - format.bias << 23, bits & _MAGNITUDE
    normal = size - rebias + ((1 << dropped - 1) - 1) + (size >> dropped & 1) >> dropped
    rounder = 2.0 ** (1 - format.bias + dropped)  # the last bit of a sum with it is the least subnormal
    subnormal = bitcast(bitcast(size, f32) + rounder, u32) - int.from_bytes(struct.pack(">f", rounder))
    code = select(size < rebias + (1 << 23), subnormal, minimum(normal, format.top + (not saturates)))
    return select(size > _INFINITY, u32((1 << format.sign_bit) - 1), code | bits >> 31 << format.sign_bit)


def _rounded_to_odd(value: Any) -> Any:
    """An f32 that rounds further just as the f64 would."""
    nearest = f32(value)
    toward_zero = bitcast(nearest, u32) - u32(abs(f64(nearest)) > abs(value))
    return bitcast(toward_zero | u32(f64(nearest) != value), f32)
