"""A CPU's dot-product instructions, which multiply the two or four narrow numbers in each 32-bit lane."""

from typing import Any, NamedTuple

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op
from cubejit.ir.types import Type, bf16, f32, i8, i16, i32, make_type, u8, u32
from cubejit.ops.casts import bitcast, reinterpret, unify
from cubejit.ops.lines import line, permute
from cubejit.target import Target

__all__ = ["dot_instruction", "dot_lanes", "interleave"]

# The models follow the pseudocode of Intel's manual. Tests run them in place of the instructions that a host lacks.
_INTEGER_MODEL = """template <class Sums, class A, class B>
__attribute__((noinline)) Sums dot_of_integers(Sums sums, const A& a, const B& b) {
    const int group = 4 / sizeof a[0];
    for (int at = 0; at < sizeof a / sizeof a[0]; at++) sums[at / group] += i32(a[at]) * i32(b[at]);
    return sums;
}"""
_BF16_MODEL = """static f32 flushed(f32 value) {
    return __builtin_fabsf(value) < 0x1p-126f ? __builtin_copysignf(0, value) : value;
}
static f32 flushed_bf16(bf16 code) { f32 value; COPY_BITS(value, u32(code) << 16); return flushed(value); }
template <class Sums, class A> __attribute__((noinline)) Sums dot_of_bf16(Sums sums, const A& a, const A& b) {
    for (int at = 0; at < sizeof a / 2; at++) {
        const int odd_first = at ^ 1;
        const f32 left = flushed_bf16(a[odd_first]), right = flushed_bf16(b[odd_first]);
        sums[at / 2] = flushed(__builtin_fmaf(left, right, flushed(sums[at / 2])));
    }
    return sums;
}"""


class _Instruction(NamedTuple):
    name: str
    operands: tuple[Type, Type]
    feature: str  # as Linux names it
    op: Op


# The types of a built-in function's operands differ between versions of g++.
_ANY_LINE = """#ifndef ANY_LINE
#define ANY_LINE(line) AnyLine<decltype(line)>{line}
template <class Line> struct AnyLine { Line bits; template <class T> operator T() const { return (T)bits; } };
#endif"""


def _fused(name: str, left: Type, right: Type, feature: str, builtin: str) -> _Instruction:
    """g++ gets its built-in function, since around assembly it copies and spills the sums of a large tile."""
    # AVX-VNNI has AVX-512's mnemonics in the older encoding, which reaches 16 registers.
    prefix, kind = ("%{vex%} ", "x") if feature == "avx_vnni" else ("", "v")
    macro = f"{name}_{feature}".upper()
    support = f"""{_ANY_LINE}
#if defined(__{feature.replace("_", "").upper()}__) && !defined(__clang__)
#define {macro}(lanes, sums, a, b) sums = __builtin_ia32_{builtin}(sums, ANY_LINE(a), ANY_LINE(b))
#else
#define {macro}(lanes, sums, a, b) asm("{prefix}{name} %2, %1, %0" : "+{kind}"(sums) : "{kind}"(a), "{kind}"(b))
#endif"""
    op = _with_model("{r} = {2}; " + macro + "({lanes}, {r}, {0}, {1});", left)
    return _Instruction(name, (left, right), feature, op._replace(cpu_support=support))


def _with_model(text: str, operand: Type) -> Op:
    function, support = ("dot_of_bf16", _BF16_MODEL) if operand is bf16 else ("dot_of_integers", _INTEGER_MODEL)
    model = function + "({2}, {0}, {1})"
    return Op("dot_lanes", cpu=text, is_pure=True, model=model, model_support=(support,), has_fallback=True)


# In one statement, so that g++ cannot put off the additions and run out of registers for the products.
_MULTIPLY_THEN_ADD = (
    '{r} = {2}; {{ {T} products; asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" '
    ': "+v"({r}), "=v"(products) : "v"({0}), "v"({1})); }};'
)
_INSTRUCTIONS = (  # the best first
    _fused("vdpbf16ps", bf16, bf16, "avx512_bf16", "dpbf16ps_v##lanes##sf"),
    _fused("vpdpbusd", u8, i8, "avx512_vnni", "vpdpbusd_v##lanes##si"),
    _fused("vpdpbusd", u8, i8, "avx_vnni", "vpdpbusd_v##lanes##si"),
    _fused("vpdpwssd", i16, i16, "avx512_vnni", "vpdpwssd_v##lanes##si"),
    _fused("vpdpwssd", i16, i16, "avx_vnni", "vpdpwssd_v##lanes##si"),
    _Instruction("vpmaddwd", (i16, i16), "avx2", _with_model(_MULTIPLY_THEN_ADD, i16)),
)
_SMALLEST_REGISTER_BYTES, _VEX_REGISTER_BYTES = 16, 32

# LOW_HALF leaves the high half of a line undefined: with a copy, g++ would spend a move on zeros. Without HERE, it
# would put off each shuffle until its first use, and keep all the rows of a tile in registers until then.
_REGISTER_HINTS = """#if defined(__AVX2__) && !defined(__clang__)
#define LOW_HALF(to, from) asm("" : "=v"(to) : "0"(from))
#define HERE(line) asm("" : "+v"(line))
#else
#define LOW_HALF(to, from) __builtin_memcpy(&to, &from, sizeof from)
#define HERE(line)
#endif"""
_HINT = Op("interleave", cpu_support=_REGISTER_HINTS, is_pure=True, has_fallback=True)
_LOW_HALF = _HINT._replace(cpu="LOW_HALF({r}, {0});", model="__builtin_memcpy(&{r}, &{0}, sizeof {0});")
_HERE = _HINT._replace(cpu="{r} = {0}; HERE({r});", model="{0}")


def dot_lanes(a: Any, b: Any, total: Any = 0) -> Any:
    """`total` plus, in each 32-bit lane, the dot product of what `a` and `b` hold there: two bf16, two i16, or four
    bytes, signed or not. Integers add up in i32, which wraps. bf16 adds up in f32, the second product first.

    With AVX-512 BF16, subnormal operands and sums count as zero.
    """
    (a,), (b,) = unify(a), unify(b)
    sums = _sums_type(a.type, b.type)
    if (a.type.scalar, b.type.scalar) == (i8, u8):
        a, b = b, a
    if instruction := _instruction_for(a.type, b.type, builder().target):
        return emit(instruction.op, sums, a, b, sums(total), lanes=sums.width)
    total = sums(total)
    for left, right in zip(_odd_and_even(a), _odd_and_even(b), strict=True):
        total = dot_lanes(left, right, total) if a.type.bits == 8 else total + left * right
    return total


def dot_instruction(a: Type, b: Type, target: Target) -> str | None:
    """The instruction that `dot_lanes` uses there for a register of each of these scalar types, or None.

    It is vdpbf16ps (AVX-512 BF16), vpdpbusd for u8 by i8 (AVX-512 VNNI or AVX-VNNI), or for i16 vpdpwssd (the same) or
    vpmaddwd (AVX2). Only vpmaddwd has run on a processor: the others have been compiled, and their models run.
    """
    left, right = (u8, i8) if (a, b) == (i8, u8) else (a, b)
    instruction = _instruction_for(left.line(target.line_bytes // left.bytes), right, target)
    return instruction.name if instruction else None


def interleave(first: Any, second: Any) -> Any:
    """A line of twice the width, with the lanes of the two in turns. It packs two rows for `dot_lanes`."""
    first, second = unify(first, second)
    type, target = first.type, builder().target
    if target.is_cuda or type.is_bool or not _SMALLEST_REGISTER_BYTES <= 2 * type.bytes <= target.line_bytes:
        return line(lane for pair in zip(first, second, strict=True) for lane in pair)
    both = type.line(2 * type.width)
    picked = [lane + side for lane in range(type.width) for side in (0, both.width)]
    return emit(_HERE, both, permute(emit(_LOW_HALF, both, first), emit(_LOW_HALF, both, second), picked))


def _sums_type(a: Type, b: Type) -> Type:
    scalars = {a.scalar, b.scalar}
    is_known = scalars in ({bf16}, {i16}) or scalars <= {i8, u8}
    if not is_known or a.width != b.width or a.bytes < 4:
        raise TypeError(f"dot_lanes takes equally wide lines of bf16, i16 or bytes, from 32 bits up: not {a} and {b}")
    return (f32 if a.is_float else i32).line(a.bytes // 4)


def _instruction_for(a: Type, b: Type, target: Target) -> _Instruction | None:
    for instruction in _INSTRUCTIONS:
        most_bytes = _VEX_REGISTER_BYTES if instruction.feature == "avx_vnni" else target.line_bytes
        fits = instruction.operands == (a.scalar, b.scalar) and _SMALLEST_REGISTER_BYTES <= a.bytes <= most_bytes
        if fits and instruction.feature in target.features:
            return instruction
    return None


def _odd_and_even(value: Any) -> tuple[Any, Any]:
    """Its lanes as two lines of lanes twice as large. Shifts cost less than moves across a register."""
    type = value.type
    if type.is_float:
        pairs = reinterpret(value, u32)
        return bitcast(pairs & 0xFFFF0000, f32), bitcast(pairs << 16, f32)
    pairs, signed = reinterpret(value, make_type(type.kind, 2 * type.bits)), make_type("i", 2 * type.bits)
    return bitcast(pairs >> type.bits, signed), bitcast(pairs << type.bits >> type.bits, signed)
