"""How a scalar or a line, whole or in part, moves between registers and an array that has a name in C++."""

from typing import Any

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value
from cubejit.ir.types import Type, make_type, u8, u32
from cubejit.ops.casts import cast, integer, reinterpret, select
from cubejit.ops.complexes import Complex
from cubejit.ops.lines import line

_CHECKED_LOAD, _CHECKED_STORE = "sim::load<{T}>({array} + {0})", "sim::store<{V}>({array} + {0}, {1});"
_LOAD = Op(
    "load",
    "*(const {T}_unaligned*)({array} + {0})",
    "*(const {T}*)({array} + {0})",
    model=_CHECKED_LOAD,
    is_uniform=True,
)
# Left alone, g++ loads a line again in each instruction that uses it, which slows a 4 x 4 tile by half.
_LOAD_ONCE = Op("load", cpu='{r} = *(const {T}_unaligned*)({array} + {0}); asm("" : "+v"({r}));')
_STORE = Op("store", "*({V}_unaligned*)({array} + {0}) = {1};", "*({V}*)({array} + {0}) = {1};", model=_CHECKED_STORE)
# On a CPU a tensor may start at any address.
_LOAD_SCALAR = Op("load", "UNALIGNED({T}, {array} + {0})", "{array}[{0}]", model=_CHECKED_LOAD, is_uniform=True)
_STORE_SCALAR = Op("store", "UNALIGNED({V}, {array} + {0}) = {1};", _STORE.cuda, model=_CHECKED_STORE)

# Part of a line. Operand 1 is the line to store or the fill, 2 is the count, and for AVX2 3 is that count as a mask.
_WHOLE = "(*({V}_unaligned*)({array} + {0}))"
_COPY_LANES = """template <class T> static __attribute__((noinline)) void copy_lanes(T* to, const T* from, i64 count) {
    for (i64 lane = 0; lane < count; lane++) UNALIGNED(T, to + lane) = UNALIGNED(T, from + lane);
}"""
# Without branches, or g++ copies the code around it for each outcome and cannot lift it out of a loop.
_FIRST_LANES = """INLINE u64 first_lanes(i64 count) {
    return (((1ull << (count & 63)) - 1) | (63 - count) >> 63) & ~(count >> 63);
}"""
_LOAD_WHOLE_OR = "if ({2} >= {width}) {r} = " + _WHOLE + "; else "
_STORE_WHOLE_OR = "if ({2} >= {width}) " + _WHOLE + " = {1}; else "
_LOAD_PART = {
    "scalar": Op(
        "load",
        cpu="{2} > 0 ? {T}(UNALIGNED({T}, {array} + {0})) : {1}",
        cuda="{2} > 0 ? {array}[{0}] : {1}",
        model="{2} > 0 ? " + _CHECKED_LOAD + " : {1}",
    ),
    "lanes": Op(
        "load",
        cpu=_LOAD_WHOLE_OR + "{{ {V} part = {1}; copy_lanes(({S}*)&part, ({S}*){array} + {0}, {2}); {r} = part; }};",
        cuda="LANES({width}) {r}[lane] = lane < {2} ? {array}[{0} + lane] : {1}[lane];",
        model="LANES({width}) {r}[lane] = lane < {2} ? sim::load<{S}>({array} + {0} + lane) : {1}[lane];",
        cpu_support=_COPY_LANES,
    ),
    "avx2": Op(
        "load",
        cpu=_LOAD_WHOLE_OR
        + '{{ asm("vpmaskmovd %1, %2, %0" : "=x"({r}) : "m"' + _WHOLE + ', "x"({3})); {r} = {3} ? {r} : {1}; }};',
    ),
    "avx512": Op(
        "load",
        cpu='{r} = {1}; asm("vmovdqu{bits} %1, %0%{{%2%}}" : "+v"({r}) : "m"' + _WHOLE + ', "Yk"(first_lanes({2})));',
        cpu_support=_FIRST_LANES,
    ),
}  # fmt: skip
# Without masks, a line that stays within its first lane's page is read whole, since that cannot fault.
_LOAD_PART["page"] = Op(
    "load",
    cpu="if ({2} > 0 && {2} < {width} && u64({array} + {0}) % 4096 <= 4096 - sizeof {r}) "
    f"{{r}} = {{3}} ? {_WHOLE} : {{1}}; else {_LOAD_PART['lanes'].cpu}",
    cpu_support=_COPY_LANES,
)
_STORE_PART = {
    "scalar": Op(
        "store",
        cpu=f"if ({{2}} > 0) {_STORE_SCALAR.cpu}",
        cuda=f"if ({{2}} > 0) {_STORE.cuda}",
        model=f"if ({{2}} > 0) {_CHECKED_STORE}",
    ),
    "lanes": Op(
        "store",
        cpu=_STORE_WHOLE_OR + "{{ {V} part = {1}; copy_lanes(({S}*){array} + {0}, ({S}*)&part, {2}); }};",
        cuda="LANES({width}) if (lane < {2}) {array}[{0} + lane] = {1}[lane];",
        model="LANES({width}) if (lane < {2}) sim::store<{S}>({array} + {0} + lane, {1}[lane]);",
        cpu_support=_COPY_LANES,
    ),
    "avx2": Op(
        "store", cpu=_STORE_WHOLE_OR + 'asm("vpmaskmovd %1, %2, %0" : "+m"' + _WHOLE + ' : "x"({1}), "x"({3}));'
    ),
    "avx512": Op(
        "store",
        cpu='asm("vmovdqu{bits} %1, %0%{{%2%}}" : "+m"' + _WHOLE + ' : "v"({1}), "Yk"(first_lanes({2})));',
        cpu_support=_FIRST_LANES,
    ),
}


def load(array: str, offset: Any, type: Type, count: Any, fill: Any) -> Any:
    """The offset counts scalars. With `count`, only so many lanes are read, and the others hold `fill`."""
    if type.is_complex:
        floats = make_type("f", type.bits // 2, 2 * type.width)
        parts = list(load(f"(({floats.scalar}*){array})", 2 * offset, floats, _doubled(count), 0))
        value = Complex(line(parts[0::2]), line(parts[1::2]))
        return value if count is None else select(line(range(type.width)) < count, value, cast(fill, type.scalar))
    stored = _stored(type)
    if count is None:
        op = {"scalar": _LOAD_SCALAR, "lanes": _LOAD}.get(_masking(stored), _LOAD_ONCE)
        if op is _LOAD_ONCE and stored.bits < 32 and stored.bytes < builder().target.line_bytes:
            op = _LOAD  # it is likely to be widened, which Zen 3 does twice as fast from memory
        return cast(emit(op, stored, offset, array=array), type.scalar)
    return cast(_move_part(_LOAD_PART, stored, array, offset, stored(cast(fill, type.scalar)), count), type.scalar)


def store(array: str, offset: Any, value: Any, count: Any) -> None:
    if isinstance(value, Complex):
        parts = line(part for pair in zip(*value, strict=True) for part in pair)
        return store(f"(({parts.type.scalar}*){array})", 2 * offset, parts, _doubled(count))
    type = (value := cast(value, _stored(value.type))).type
    if count is not None:
        return _move_part(_STORE_PART, None, array, offset, value, count)
    if builder().target.is_cuda and type.bits < 32 <= 8 * type.bytes:  # in whole registers, as they are held
        type = (value := reinterpret(value, u32)).type
    emit(_STORE if type.width > 1 else _STORE_SCALAR, None, offset, value, array=array, V=type)


def _doubled(count: Any) -> Any:
    return None if count is None else 2 * count


def _stored(type: Type) -> Type:
    return u8.line(type.width) if type.is_bool else type


def _move_part(ops: dict[str, Op], result: Type | None, array: str, offset: Any, value: Value, count: Any) -> Any:
    type, operands = value.type, [offset, value, integer(count, "a count")]
    masking, target = _masking(type), builder().target
    if masking == "lanes" and result and not target.is_cuda and type.bytes <= target.line_bytes:
        masking = "page"
    if masking in ("avx2", "page"):
        operands.append(_lanes_below(operands[2], type))
    return emit(ops[masking], result, *operands, array=array, V=type, S=type.scalar, bits=type.bits, width=type.width)


def _masking(type: Type) -> str:
    """How the target moves part of this line."""
    target = builder().target
    if type.width == 1:
        return "scalar"
    if target.is_cuda or not 16 <= type.bytes <= target.line_bytes:
        return "lanes"
    return "avx512" if target.has_avx512 else "avx2" if "avx2" in target.features and type.bits >= 32 else "lanes"


def _lanes_below(count: Any, type: Type) -> Value:
    lane_type = make_type("i", type.bits)
    clamped = select(count < 0, 0, select(count > type.width, type.width, count))
    return line(map(lane_type, range(type.width))) < lane_type(clamped)
