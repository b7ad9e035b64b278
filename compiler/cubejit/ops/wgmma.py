"""Tensor cores for a warpgroup: four planes, the first a multiple of four, multiply tiles in shared memory."""

import math
from operator import index
from typing import Any, NamedTuple

from cubejit.errors import Unsupported
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Registers
from cubejit.ir.types import Type, bool_, f32, i32, u64
from cubejit.ops.copies import groups_left
from cubejit.ops.inline_ptx import shared_address
from cubejit.ops.lines import line
from cubejit.ops.memory import Array, Pointer
from cubejit.ops.mma import ELEMENT_MODEL, PTX_NAMES, element_model, mma_position, places_model
from cubejit.ops.narrow_floats import FORMAT_MODEL
from cubejit.ops.topology import PLANE_POS
from cubejit.tensor_map import CHUNK_BYTES

__all__ = [
    "WARPGROUP_DIM", "wgmma", "wgmma_accumulator", "wgmma_commit", "wgmma_descriptor", "wgmma_fence", "wgmma_position",
    "wgmma_wait",
]  # fmt: skip

WARPGROUP_DIM = 128
_DEPTH_BYTES = 32
_MODES = {0: 0, 128: 1, 64: 2, 32: 3}  # by swizzle

_MODEL = """\
struct Tile { u64 descriptor; Element type; bool is_transposed; const void* registers; const short* places; };
// Reads `count` rows (of a, or columns of b) from `first` on. The units of the plane share the chunks.
static void read_tile(double* rows, const Tile& tile, int first, int count) {
    const auto field = [&](int at) { return u32(tile.descriptor >> at & 0x3fff) << 4; };
    const u32 start = field(0), leading = field(16), stride = field(32), mode = tile.descriptor >> 62;
    const int span = mode ? 256 >> mode : 0, each = 128 / tile.type.bits, depth = 2 * each;
    for (int chunk = sim::here->lane; chunk < 2 * count; chunk += 32) {
        const int row = tile.is_transposed ? chunk / depth * each : chunk / 2;
        const int k = tile.is_transposed ? chunk % depth : chunk % 2 * each;
        // `line` counts the stretches of neighbouring bytes, in groups of 8, and `byte` runs along them.
        const u32 line = tile.is_transposed ? k : first + row;
        const u32 byte = (tile.is_transposed ? first + row : k) / each * 16;
        const bool swaps = tile.is_transposed && !span;
        const u32 pitch = span ? span : 16, offset = line / 8 * (swaps ? leading : stride) + line % 8 * pitch +
                                                     byte / pitch * (swaps ? stride : leading) + byte % pitch;
        const void* data = sim::async_read(sim::shared_at(sim::swizzled(start + offset, span)), 16, 16, sim::ASYNC);
        for (int at = 0; at < each; at++)
            rows[row * depth + k + at * (tile.is_transposed ? depth : 1)] = element(data, at, tile.type);
    }
}
template <class T> void wgmma(T* accumulator, int columns, const short* places, Tile a, Tile b, bool accumulates) {
    sim::meet(sim::WARPGROUP);
    const int depth = 256 / a.type.bits, lane = sim::here->lane;
    double *left = (double*)sim::mailbox((16 + columns) * depth * sizeof(double)), *right = left + 16 * depth;
    if (!a.registers) read_tile(left, a, sim::here->index / 32 % 4 * 16, 16);
    for (int at = 0; a.registers && at < depth / 2; at++)
        left[a.places[lane * depth / 2 + at]] = element(a.registers, at, a.type);
    read_tile(right, b, 0, columns);
    T* sums = (T*)sim::borrow_registers(accumulator);
    sim::enqueue(sim::WGMMA);
    sim::meet(sim::PLANE);
    for (int at = 0; at < columns / 2; at++) {
        const int place = places[lane * columns / 2 + at];
        const double *row = left + place / columns * depth, *column = right + place % columns * depth;
        sums[at] = plus_dot(accumulates ? sums[at] : 0, row, column, depth);
    }
}"""


def _op(name: str, ptx: str, model: str, *support: str) -> Op:
    return Op(name, ptx=ptx, model=model, model_support=support, lowest_sm=90, highest_sm=90, is_specific=True)


_WGMMA = "wgmma.mma_async.sync.aligned.m64n${columns}k${depth}.${sum}.${a}.${b} {$0}, %s, $2, $3${options};"
_CALL = "wgmma({0}, {columns}, {places}, {{%s}}, {{{2}, {b_model}}}, {3});"
_FROM_SHARED = _op("wgmma", _WGMMA % "$1", _CALL % "{1}, {a_model}", FORMAT_MODEL, ELEMENT_MODEL, _MODEL)
_FROM_REGISTERS = _FROM_SHARED._replace(ptx=_WGMMA % "{$1}", model=_CALL % "0, {a_model}, &{1}, {a_places}")
_FENCE = _op("wgmma_fence", "wgmma.fence.sync.aligned;", "sim::meet(sim::WARPGROUP); sim::fence_registers();")
_COMMIT = _op("wgmma_commit", "wgmma.commit_group.sync.aligned;", "sim::meet(sim::WARPGROUP); sim::commit(sim::WGMMA);")
# The four planes' work ends as one, so after the wait any one unit may hand the tiles back.
_WAIT = _op(
    "wgmma_wait",
    "wgmma.wait_group.sync.aligned ${pending};",
    "sim::wait_groups(sim::WGMMA, {pending}); sim::sync(sim::WARPGROUP);",
)
# No instruction: it keeps the compiler from moving uses of the registers across a fence or a wait.
_PIN = _op("wgmma_fence", "", ";")


_GET = _op("wgmma_accumulator", "mov.b32 $r, ${array}_${at};", "sim::load<{T}>({array} + {at})")
_GET = _GET._replace(touches_memory=False)
_SET = _GET._replace(ptx="mov.b32 ${array}_${at}, $0;", model="sim::store({array} + {at}, {0});")


class Accumulator(Array):
    """Its indices are comptime, since registers have no addresses. As an array it would double NVRTC's time."""

    is_in_registers = True

    def load(self, offset: Any, width: int = 1, count: Any = None, fill: Any = 0) -> Any:
        return line(emit(_GET, self.type, array=self.name, at=at) for at in self._places(offset, width, count))

    def store(self, offset: Any, value: Any, count: Any = None) -> None:
        lanes = list(self.type(value))
        for at, lane in zip(self._places(offset, len(lanes), count), lanes, strict=True):
            emit(_SET, None, lane, array=self.name, at=at)

    def _places(self, offset: int, width: int, count: Any) -> range:
        if count is not None or not 0 <= index(offset) <= self.size - width:
            raise IndexError(f"a unit has {self.size} sums, and moves whole lines of them: not {width} at {offset}")
        return range(offset, offset + width)


class Descriptor(NamedTuple):
    """How wgmma finds a tile in shared memory."""

    bits: Any  # the u64 that the instruction takes
    type: Type
    is_transposed: bool

    def __add__(self, elements: Any) -> "Descriptor":
        """The same layout from a later start."""
        return self._replace(bits=self.bits + u64(elements * self.type.bytes // CHUNK_BYTES))


def wgmma_accumulator(type: Type, columns: int) -> Array:
    """A unit's part of a 64-row tile of f32 or i32: an uninitialised array, to index with comptime values."""
    if (
        type not in (f32, i32)
        or not 8 <= index(columns) <= 256
        or columns % (16 if type is i32 and columns > 24 else 8)
    ):
        raise ValueError(f"an accumulator has up to 256 columns, in 8s of f32 or 16s of i32: not {columns} of {type}")
    builder().target.require(_GET)
    arrays = builder().locals
    arrays.append(Accumulator(f"local{len(arrays)}", type, (columns // 2,), (1,), "local"))
    return arrays[-1]


def wgmma_position(index: Any) -> tuple[Any, Any]:
    """The row and column of this unit's element `index` of an accumulator."""
    row, column = mma_position("c", f32, index)
    return row + PLANE_POS % 4 * 16, column


def wgmma_descriptor(
    start: Pointer, *, transposed: bool = False, leading_bytes: int | None = None, stride_bytes: int | None = None
) -> Descriptor:
    """The tile from `start` on, in a shared array whose rows are as long as its swizzle.

    The array is [..., m or n, k]. `transposed`, for 16-bit types, it is [..., block of m or n, k, m or n].
    Other layouts, unswizzled ones among them, give the two offsets that NVIDIA's manual defines.
    """
    address, array = shared_address(start), start.array
    size, swizzle = array.type.bytes, array.swizzle
    if transposed and size != 2:
        raise TypeError(f"wgmma transposes only f16 and bf16, not {array.type}")
    if leading_bytes is None or stride_bytes is None:
        if array.shape[-1] * size != swizzle:
            raise ValueError("give leading_bytes and stride_bytes, or an array whose rows are as long as its swizzle")
        block = math.prod(array.shape[-2:]) * size
        leading_bytes, stride_bytes = (
            leading_bytes or (block if transposed else CHUNK_BYTES),
            stride_bytes or 8 * swizzle,
        )
    if any(index(each) % CHUNK_BYTES or not 0 <= each < 1 << 18 for each in (leading_bytes, stride_bytes)):
        raise ValueError(f"a descriptor's offsets are multiples of 16 under 2^18, not {leading_bytes}, {stride_bytes}")
    layout = leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 | _MODES[swizzle] << 62
    return Descriptor(u64((address & 0x3FFFF) >> 4) | layout, array.type, transposed)


def wgmma(accumulator: Array, a: Any, b: Descriptor, accumulate: Any = True) -> None:
    """Starts accumulator += a @ b, or = without `accumulate`: 64 rows, and 32 bytes of k.

    `a` is a descriptor, or the fragment that `mma` would take for this plane's 16 rows.
    """
    if (units := math.prod(builder().units)) < WARPGROUP_DIM:
        raise Unsupported(f"wgmma needs a cube of {WARPGROUP_DIM} units or more, not {units}")
    is_shared, left, columns = isinstance(a, Descriptor), a.type.scalar, 2 * accumulator.size
    names, sums = {left.name, b.type.name}, i32 if left.is_integer else f32
    is_known = names in ({"f16"}, {"bf16"}, {"tf32"}) or names <= {"e4m3", "e5m2"} or names <= {"i8", "u8"}
    if not is_known or accumulator.type is not sums or not (is_shared or a.type.bytes == 16):
        raise TypeError(f"wgmma does not add {a.type} times {b.type} to {accumulator.type}")
    flags = [int(is_shared and a.is_transposed), int(b.is_transposed)]
    options = [1, 1] if left.is_float else []  # the signs of a and b
    if left.is_half:
        options += flags if is_shared else flags[1:]
    depth = _DEPTH_BYTES // left.bytes
    (places, c_table), (a_places, a_table) = places_model("c", f32, columns // 2), places_model("a", left, depth // 2)
    fields = {name: PTX_NAMES.get(type.name, type) for name, type in (("sum", sums), ("a", left), ("b", b.type))}
    fields |= {"a_model": f"{element_model(left)}, {flags[0]}", "b_model": f"{element_model(b.type)}, {flags[1]}"}
    op = _FROM_SHARED if is_shared else _FROM_REGISTERS
    emit(
        op._replace(model_support=(*op.model_support, c_table, a_table)),
        None,
        *(_registers(accumulator), a.bits if is_shared else a, b.bits, bool_(accumulate)),
        columns=columns,
        depth=depth,
        options="".join(f", {option}" for option in options),
        places=places,
        a_places=a_places,
        **fields,
    )


def wgmma_fence(*accumulators: Array) -> None:
    """Goes before the first `wgmma` on these accumulators, and after any write to them or to a fragment of `a`."""
    _pin(accumulators)
    emit(_FENCE, None)


def wgmma_commit() -> None:
    """Makes a group of the warpgroup's `wgmma` since its last one."""
    emit(_COMMIT, None)


def wgmma_wait(pending: int, *accumulators: Array) -> None:
    """Waits for all but the newest `pending` groups. Name the accumulators that are read next."""
    emit(_WAIT, None, pending=groups_left(pending))
    _pin(accumulators)


def _pin(accumulators: tuple[Array, ...]) -> None:
    for accumulator in accumulators:
        emit(_PIN, None, _registers(accumulator))


def _registers(accumulator: Array) -> Registers:
    if not isinstance(accumulator, Accumulator):
        raise TypeError(f"a wgmma_accumulator is needed here, not {accumulator!r}")
    registers = Registers(accumulator.type, accumulator.name)
    registers.count = accumulator.size
    return registers
