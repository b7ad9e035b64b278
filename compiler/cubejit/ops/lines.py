"""Making lines, taking them apart, and moving their lanes."""

from collections.abc import Callable, Iterable, Iterator
from operator import index
from typing import Any

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value, portable
from cubejit.ir.types import i8, i64, make_type
from cubejit.ir.values import known_integer
from cubejit.ops.arithmetic import minimum
from cubejit.ops.casts import integer, marked, select, unify

__all__ = ["first_lane", "fold_lanes", "line", "permute"]

_LANE = portable("lane", "{0}[{1}]")
_NOT_NEGATIVE = Op(
    "index",
    cpu="",
    cuda="",
    model='if ({0} < 0) sim::fail(sim::OUT_OF_BOUNDS, "has the index %lld, and only a comptime index counts from the '
    'end", {0});',
)
_PERMUTE = Op(
    "permute",
    cpu="PERMUTE({indices}, {0}, {1}, {lanes})",
    cpu_support="""#if defined(__clang__)
#define PERMUTE(Indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PERMUTE(Indices, a, b, ...) __builtin_shuffle(a, b, Indices{__VA_ARGS__})
#endif""",
)
_BYTE_SIGNS = Op("first_lane", cpu='asm("vpmovmskb %1, %k0" : "=r"({r}) : "x"({0}));')
_BYTE_SIGNS_AVX512 = Op("first_lane", cpu='asm("vpmovb2m %1, %0" : "=k"({r}) : "v"({0}));')
_LOWEST_BIT = Op("first_lane", cpu="{0} ? __builtin_ctzll({0}) / {lane_bytes} : {width}")


def line(scalars: Iterable[Any]) -> Any:
    """A line of these scalars."""
    lanes = unify(*scalars)
    type = lanes[0].type
    if type.width > 1:
        raise TypeError(f"a line is made of scalars, not of {type}")
    if len(lanes) == 1:
        return lanes[0]
    if type.is_bool:
        return line(map(i8, lanes)) != 0
    listed = ", ".join(f"{{{position}}}" for position in range(len(lanes)))
    made = emit(portable("line", "{T}{{" + listed + "}}"), type.line(len(lanes)), *lanes)
    if builder().target.is_cuda:
        builder().lanes[made.name] = lanes
    return made


def permute(first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """A line of the same width, picked from the lanes of `first` followed by those of `second`."""
    both, picked = unify(first, second), [index(lane) for lane in lanes]
    type, width = both[0].type, both[0].type.width
    if len(picked) != width or not all(0 <= lane < 2 * width for lane in picked):
        raise ValueError(f"permuting {type} takes {width} lanes from 0 to {2 * width - 1}, not {picked}")
    if width == 1:
        return both[picked[0]]
    picks = ", ".join(f"{{{lane // width}}}[{lane % width}]" for lane in picked)
    indices = make_type("i", type.bits, width)
    op = _PERMUTE._replace(cuda="{T}{{" + picks + "}}")
    return emit(op, type, *both, indices=indices, lanes=", ".join(map(str, picked)))


def fold_lanes(combine: Callable[[Any, Any], Any], value: Value) -> Any:
    """Combines a line's lanes pairwise into one scalar."""
    width = distance = value.type.width
    while distance := distance // 2:
        value = combine(value, permute(value, value, [lane ^ distance for lane in range(width)]))
    return lane_of(value, 0)


def first_lane(condition: Any) -> Any:
    """The index of the first lane that is true, or the width if none is."""
    type, target = condition.type, builder().target
    if not type.is_bool:
        raise TypeError(f"first_lane takes bools, not {type}")
    if "avx2" in target.features and 16 <= type.bytes <= target.line_bytes:
        signs = emit(_BYTE_SIGNS_AVX512 if type.bytes == 64 else _BYTE_SIGNS, i64, condition)
        return emit(_LOWEST_BIT, i64, signs, lane_bytes=type.bits // 8, width=type.width)
    lanes = line(map(make_type("i", type.bits), range(type.width)))
    return i64(fold_lanes(minimum, select(condition, lanes, type.width)))


def lane_of(value: Value, lane: Any) -> Value:
    width, known = value.type.width, known_integer(lane)
    if known is not None:
        if not -width <= known < width:
            raise IndexError(f"{value.type} has no lane {known}")
        lane = known % width
        if value.name in builder().lanes:
            return marked(builder().lanes[value.name][lane], value.is_python_float)
    lane = integer(lane, "a lane")
    if known is None:
        check_not_negative(lane)
    return value if width == 1 else emit(_LANE, value.type.scalar, value, lane)


def lanes_of(value: Value) -> Iterator[Value]:
    return (lane_of(value, lane) for lane in range(value.type.width))


def check_not_negative(index: Value) -> None:
    """Has the simulator report an index that Python would count from the end."""
    if builder().target.is_cuda:
        emit(_NOT_NEGATIVE, None, index)
