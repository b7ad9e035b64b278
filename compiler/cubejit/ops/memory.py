"""Tensors, shared and local arrays, and their loads and stores. No access is checked against the bounds."""

import math
from operator import index
from typing import Any

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value, portable
from cubejit.ir.types import Type, i64, make_type, u8
from cubejit.ops.casts import cast, common_type, integer, select
from cubejit.ops.lines import line

__all__ = ["Array", "Tensor", "local", "shared"]

_MAX_LOCAL_BYTES = 64 << 10  # they live on a stack

_LOAD = Op("load", cpu="*(const {T}_unaligned*)({array} + {0})", cuda="*(const {T}*)({array} + {0})")
# Left alone, g++ loads a line again in each instruction that uses it, which slows a 4 x 4 tile by half.
_LOAD_ONCE = Op("load", cpu='{r} = *(const {T}_unaligned*)({array} + {0}); asm("" : "+v"({r}));')
_STORE = Op("store", cpu="*({V}_unaligned*)({array} + {0}) = {1};", cuda="*({V}*)({array} + {0}) = {1};")
_LOAD_SCALAR, _STORE_SCALAR = portable("load", "{array}[{0}]"), portable("store", "{array}[{0}] = {1};")
_PREFETCH = Op("prefetch", cpu="__builtin_prefetch({array} + {0}, 0, {locality});", cuda=";")

_ADDRESS = portable("address", "i64({array} + {0})")

# Part of a line. Operand 1 is the line to store or the fill, 2 is the count, and for AVX2 3 is that count as a mask.
_WHOLE = "(*({V}_unaligned*)({array} + {0}))"
_COPY_LANES = """template <class T> static __attribute__((noinline)) void copy_lanes(T* to, const T* from, i64 count) {
    for (i64 lane = 0; lane < count; lane++) to[lane] = from[lane];
}"""
# Without branches, or g++ copies the code around it for each outcome and cannot lift it out of a loop.
_FIRST_LANES = """INLINE u64 first_lanes(i64 count) {
    return (((1ull << (count & 63)) - 1) | (63 - count) >> 63) & ~(count >> 63);
}"""
_LOAD_WHOLE_OR = "if ({2} >= {width}) {r} = " + _WHOLE + "; else "
_STORE_WHOLE_OR = "if ({2} >= {width}) " + _WHOLE + " = {1}; else "
_LOAD_PART = {
    "scalar": portable("load", "{2} > 0 ? {array}[{0}] : {1}"),
    "lanes": Op(
        "load",
        cpu=_LOAD_WHOLE_OR + "{{ {V} part = {1}; copy_lanes(({S}*)&part, ({S}*){array} + {0}, {2}); {r} = part; }};",
        cuda="LANES({width}) {r}[lane] = lane < {2} ? {array}[{0} + lane] : {1}[lane];",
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
_STORE_PART = {
    "scalar": portable("store", "if ({2} > 0) {array}[{0}] = {1};"),
    "lanes": Op(
        "store",
        cpu=_STORE_WHOLE_OR + "{{ {V} part = {1}; copy_lanes(({S}*){array} + {0}, ({S}*)&part, {2}); }};",
        cuda="LANES({width}) if (lane < {2}) {array}[{0} + lane] = {1}[lane];",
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


class Array:
    """Memory that holds scalars of `type`. A subscript has an index for each axis; an offset counts elements."""

    def __init__(self, name: str, type: Type, shape: tuple, strides: tuple) -> None:
        self.name, self.type, self._layout = name, type, (shape, strides)
        self.is_written = self.layout_is_read = False
        self.alignment = type.bytes  # that its address needs

    def __repr__(self) -> str:
        return f"an array of {self.type}"

    @property
    def shape(self) -> tuple:
        self.layout_is_read = True
        return self._layout[0]

    @property
    def strides(self) -> tuple:
        self.layout_is_read = True
        return self._layout[1]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def offset(self, *indices: Any) -> Any:
        if len(indices) != self.rank:
            raise IndexError(f"{self} with {self.rank} axes takes {self.rank} indices, not {len(indices)}")
        return sum(integer(at, "an index") * stride for at, stride in zip(indices, self.strides, strict=True))

    def __getitem__(self, indices: Any) -> Any:
        return self.load(self.offset(*_as_tuple(indices)))

    def __setitem__(self, indices: Any, value: Any) -> None:
        if (type := common_type(value)).width > 1:
            raise TypeError(f"an element cannot hold {type}; use .store(offset, line)")
        self.store(self.offset(*_as_tuple(indices)), value)

    def __iter__(self) -> Any:
        raise TypeError("a loop cannot run over an array; loop over range(array.shape[0])")

    def load(self, offset: Any, width: int = 1, count: Any = None, fill: Any = 0) -> Any:
        """`width` neighbours. With `count`, only that many are read, and the other lanes hold `fill`."""
        type, offset = self._stored_type(width), integer(offset, "an offset")
        if count is None:
            self._align_for(type)
            op = {"scalar": _LOAD_SCALAR, "lanes": _LOAD}.get(_masking(type), _LOAD_ONCE)
            value = emit(op, type, offset, array=self.name)
        else:
            value = self._move_part(_LOAD_PART, type, offset, cast(cast(fill, self.type), type), count)
        return cast(value, self.type)

    def store(self, offset: Any, value: Any, count: Any = None) -> None:
        """Writes a scalar or a line, converted to the array's type. With `count`, only that many lanes."""
        value, offset = cast(value, self.type), integer(offset, "an offset")
        type = self._stored_type(value.type.width)
        value, self.is_written = cast(value, type), True
        if count is None:
            self._align_for(type)
            emit(_STORE if type.width > 1 else _STORE_SCALAR, None, offset, value, array=self.name, V=type)
        else:
            self._move_part(_STORE_PART, None, offset, value, count)

    def prefetch(self, offset: Any, level: int = 1) -> None:
        """Asks a CPU to fetch into cache level 1, 2 or 3. Any offset is safe."""
        if level not in (1, 2, 3):
            raise ValueError(f"a cache level is 1, 2 or 3, not {level}")
        emit(_PREFETCH, None, integer(offset, "an offset"), array=self.name, locality=4 - level)

    def address(self, offset: Any = 0) -> Any:
        """In bytes, as an i64: it tells how an offset is aligned."""
        return emit(_ADDRESS, i64, integer(offset, "an offset"), array=self.name)

    def _stored_type(self, width: int) -> Type:
        return (u8 if self.type.is_bool else self.type).line(width)

    def _align_for(self, type: Type) -> None:
        if builder().target.is_cuda:
            self.alignment = max(self.alignment, min(type.bytes, builder().target.line_bytes))

    def _move_part(self, ops: dict[str, Op], result: Type | None, offset: Value, value: Value, count: Any) -> Any:
        type, operands = value.type, [offset, value, integer(count, "a count")]
        if (masking := _masking(type)) == "avx2":
            operands.append(_lanes_below(operands[2], type))
        fields = {"array": self.name, "V": type, "S": type.scalar, "bits": type.bits, "width": type.width}
        return emit(ops[masking], result, *operands, **fields)


class Tensor(Array):
    """An array argument. Its type and rank are comptime; its shape and strides are known at run time."""

    def __init__(self, name: str, type: Type, rank: int) -> None:
        shape, strides = (
            tuple(Value(i64, f"{name}_{part}{axis}") for axis in range(rank)) for part in ("shape", "strides")
        )
        super().__init__(name, type, shape, strides)


def shared(type: Type, *shape: int) -> Array:
    """An uninitialised row-major array that all units of a cube see."""
    array = _dense(f"shared{len(builder().shared)}", type, shape)
    builder().share(array)
    return array


def local(type: Type, *shape: int) -> Array:
    """An uninitialised row-major array of one unit's own."""
    array = _dense(f"local{len(builder().locals)}", type, shape)
    builder().locals.append(array)
    if sum(each.size * each.type.bytes for each in builder().locals) > _MAX_LOCAL_BYTES:
        raise ValueError(f"local arrays may hold {_MAX_LOCAL_BYTES} bytes in all; use a shared array")
    return array


def _dense(name: str, type: Type, shape: tuple[int, ...]) -> Array:
    if not isinstance(type, Type) or type.width > 1:
        raise TypeError(f"an array holds a scalar type such as cubejit.f32, not {type!r}")
    shape = tuple(map(index, shape))
    if min(shape, default=0) < 1:
        raise ValueError(f"an array needs sizes of 1 or more, not {shape}")
    return Array(name, type, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def _as_tuple(indices: Any) -> tuple:
    return indices if isinstance(indices, tuple) else (indices,)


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
