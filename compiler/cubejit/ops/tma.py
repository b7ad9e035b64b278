"""The copy engine (TMA): tiles between a tensor map and shared memory. One unit starts a whole tile."""

from collections.abc import Sequence
from typing import Any

from cubejit.ir.builder import emit
from cubejit.ir.nodes import Op, Value
from cubejit.ir.types import i32, u16, u64
from cubejit.ops.barriers import Barrier
from cubejit.ops.casts import integer
from cubejit.ops.copies import element_bytes, groups_left
from cubejit.ops.memory import Pointer, Tensor, address_of

__all__ = ["commit_stores", "tensor_map_address", "tma_load", "tma_load_im2col", "tma_store", "wait_stores"]

_MODEL = """struct TensorMap {  // as simulator/launcher.py packs it, with the innermost axis first
    i64 address, rank, swizzle, nan_fill, tf32, shape[5], strides[5], box[5], lower[5], upper[5], steps[5];
};
struct Point { i64 at[5]; };

// Calls visit(the chunk in shared memory, its place in the tensor, how many of its 16 bytes lie inside the tensor).
template <class Visit>
void each_chunk(const i64* words, const void* tile, Point start, const Point* shift, Visit visit) {
    const TensorMap& map = *(const TensorMap*)words;
    const i64 size = map.strides[0], row_bytes = map.box[0] * size;
    if (u64(tile) % 128) sim::fail(sim::MISALIGNED, "has a shared tile that is not at a multiple of 128 bytes");
    const i64 column = start.at[0];
    if (column * size % 16) sim::fail(sim::MISALIGNED, "starts a tile at column %lld, not at 16 bytes", column);
    i64 rows = 1;
    for (int axis = 1; axis < (shift ? 2 : map.rank); axis++) rows *= map.box[axis];
    Point point = start;
    for (i64 row = 0; row < rows; row++) {
        i64 address = map.address;
        bool is_inside = true;
        for (int axis = 1; axis < map.rank; axis++) {
            const i64 at = point.at[axis] + (shift ? shift->at[axis] : 0);
            is_inside &= 0 <= at && at < map.shape[axis], address += at * map.strides[axis];
        }
        for (i64 byte = 0; byte < row_bytes; byte += 16) {
            const i64 first = column * size + byte, left = is_inside && first >= 0 ? map.shape[0] * size - first : 0;
            const u64 chunk = sim::swizzled(u64(tile) + row * row_bytes + byte, map.swizzle);
            visit((const void*)chunk, (const void*)(address + first), left < 0 ? 0 : left < 16 ? left : 16);
        }
        // A tile's rows run through its box. im2col's pixels run through the window, and on into the next image.
        for (int axis = 1; axis < map.rank; axis++) {
            const bool is_image = shift && axis == map.rank - 1;
            point.at[axis] += map.steps[axis];
            const i64 end =
                shift ? map.shape[axis] + map.upper[axis] : start.at[axis] + map.box[axis] * map.steps[axis];
            if (is_image || point.at[axis] < end) break;
            point.at[axis] = shift ? map.lower[axis] : start.at[axis];
        }
    }
}

// To the nearest, and on a tie to even. Infinity and NaN stay.
u32 rounded_to_tf32(u32 bits) {
    return (bits >> 23 & 0xff) == 0xff ? bits : (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
}

void tma_load(const i64* map, const void* tile, const void* barrier, u32 cubes, Point start, const Point* shift) {
    if (!cubes) sim::fail(sim::MISUSE, "multicasts to no cube");
    for (int rank = 0; rank < 16; rank++) {
        if (!(cubes >> rank & 1)) continue;
        each_chunk(map, sim::in_cube(tile, rank), start, shift, [=](const void* chunk, const void* source, i64 bytes) {
            u32 data[4];
            __builtin_memset(data, ((const TensorMap*)map)->nan_fill ? 0xff : 0, 16);
            if (bytes) __builtin_memcpy(data, sim::async_read(source, bytes, 16, sim::ASYNC), bytes);
            if (((const TensorMap*)map)->tf32)
                for (u32& word : data) word = rounded_to_tf32(word);
            sim::async_write(chunk, data, 16, 16, sim::ASYNC);
        });
        sim::complete_on(sim::in_cube(barrier, rank));
    }
}

void tma_store(const i64* map, const void* tile, Point start) {
    for (i64 at : start.at)
        if (at < 0) sim::fail(sim::OUT_OF_BOUNDS, "stores a tile that starts at %lld, before the tensor", at);
    each_chunk(map, tile, start, nullptr, [](const void* chunk, const void* target, i64 bytes) {
        if (bytes) sim::async_write(target, sim::async_read(chunk, bytes, 16, sim::ASYNC), bytes, 16, sim::ASYNC);
    });
    sim::enqueue(sim::BULK);
}"""

# Their operands vary in number, so each use fills in its PTX and its model.
_LOAD = Op("tma_load", ptx="cp.async.bulk.tensor", model_support=(_MODEL,), lowest_sm=90)
_LOAD_IM2COL, _STORE = _LOAD._replace(name="tma_load_im2col"), _LOAD._replace(name="tma_store")
_EVICT_FIRST = 0x12F0000000000000  # the cache policy, as CUTLASS spells it
_MAP_ADDRESS = Op("tensor_map_address", cuda="u64(&{map})", model="u64({map})", lowest_sm=90)
_COMMIT = Op("commit_stores", ptx="cp.async.bulk.commit_group;", model="sim::commit(sim::BULK);", lowest_sm=90)
_WAIT = Op(
    "wait_stores",
    ptx="cp.async.bulk.wait_group${form} ${pending};",
    model="sim::wait_groups(sim::BULK, {pending}, {only_reads});",
    lowest_sm=90,
)


def tma_load(
    to: Pointer, map: Any, start: Sequence[Any], barrier: Barrier, multicast: Any = None, *, evict_first: bool = False
) -> None:
    """Starts to copy the tile at `start`, with the map's fill past the edges. The barrier must expect `map.box_bytes`.

    `multicast` has a bit for each cube of the cluster that gets the tile, at the same place and on the same barrier.
    `evict_first` is for what is read once: it does not push other data out of the L2 cache.
    """
    _load(_LOAD, to, map, start, (), barrier, multicast, evict_first)


def tma_load_im2col(
    to: Pointer, map: Any, start: Sequence[Any], taps: Sequence[Any], barrier: Barrier, multicast: Any = None
) -> None:
    """Like `tma_load`, for the pixels from `start` (image, ..., channel) on, each moved by the filter's `taps`."""
    if len(taps) != map.rank - 2 or not taps:
        raise TypeError(f"im2col of {map.rank} axes takes an offset for all but the first and last, not {len(taps)}")
    _load(_LOAD_IM2COL, to, map, start, taps, barrier, multicast, False)


def tma_store(map: Any, start: Sequence[Any], source: Pointer) -> None:
    """Starts to copy a tile to `start`, as far as the tensor's edges."""
    operands = _operands(map, source, start, is_im2col=False)
    map.is_written, point = True, range(2, len(operands))
    ptx = f"{_STORE.ptx}.{map.rank}d.global.shared::cta.bulk_group [$0, {_ptx_list(point)}], [$1];"
    model = f"tma_store((const i64*){{0}}, {{1}}, {_model_point(point)});"
    emit(_STORE._replace(ptx=ptx, model=model), None, *operands)


def commit_stores() -> None:
    """Makes a group of this unit's tile stores since its last one."""
    emit(_COMMIT, None)


def wait_stores(pending: int = 0, *, only_reads: bool = False) -> None:
    """Waits for all but this unit's newest `pending` groups to finish, or only to have read shared memory."""
    emit(_WAIT, None, form=".read" if only_reads else "", pending=groups_left(pending), only_reads=int(only_reads))


def tensor_map_address(map: Any) -> Any:
    """The map's address as a u64, for PTX."""
    if not isinstance(map, Tensor) or not map.tiling:
        raise TypeError(f"a parameter annotated as cubejit.TensorMap is needed here, not {map!r}")
    return emit(_MAP_ADDRESS, u64, map=f"{map.name}_map")


def _load(
    op: Op, to: Pointer, map: Any, start: Sequence[Any], taps: Sequence[Any], barrier: Barrier, cubes: Any, once: bool
) -> None:
    operands = _operands(map, to, start, is_im2col=bool(taps))
    point, at = range(2, len(operands)), len(operands)
    operands += [barrier.operand, *(u16(integer(tap, "a tap")) for tap in reversed(taps))]
    offsets, forms, tail = range(at + 1, len(operands)), ".mbarrier::complete_tx::bytes", ""
    receivers, shift = "1 << sim::here->rank", "nullptr"
    if taps:
        forms, tail, shift = ".im2col" + forms, f", {_ptx_list(offsets)}", "&shift"
    if cubes is not None:
        forms, tail, receivers = forms + ".multicast::cluster", f"{tail}, ${len(operands)}", f"{{{len(operands)}}}"
        operands.append(u16(integer(cubes, "a mask of cubes")))
    if once:
        forms, tail = forms + ".L2::cache_hint", f"{tail}, ${len(operands)}"
        operands.append(u64(_EVICT_FIRST))
    ptx = f"{op.ptx}.{map.rank}d.shared::cluster.global{forms} [$1], [$0, {_ptx_list(point)}], [${at}]{tail};"
    call = f"tma_load((const i64*){{0}}, {{1}}, {{{at}}}, {receivers}, {_model_point(point)}, {shift});"
    emit(
        op._replace(ptx=ptx, model=f"{{{{ Point shift = {_model_point(offsets, '0, ')}; {call} }}}};"), None, *operands
    )


def _operands(map: Any, tile: Pointer, start: Sequence[Any], is_im2col: bool) -> list[Value]:
    """The map, the tile, then the coordinates with the innermost first."""
    address, rank = tensor_map_address(map), map.rank
    element_bytes(tile, map.pointer())
    if map.tiling.is_im2col != is_im2col:
        raise TypeError("tma_load_im2col takes the maps of TensorMap.im2col, and no other operation does")
    if tile.array.swizzle != map.tiling.swizzle:
        raise TypeError(f"`{map.label}` has swizzle={map.tiling.swizzle}, and the shared array {tile.array.swizzle}")
    if len(start) != rank:
        raise IndexError(f"`{map.label}` has {rank} axes, so a tile starts at {rank} indices, not {len(start)}")
    return [address, address_of(tile, "shared"), *(i32(integer(at, "an index")) for at in reversed(start))]


def _ptx_list(operands: range) -> str:
    return "{" + ", ".join(f"${position}" for position in operands) + "}"


def _model_point(operands: range, first: str = "") -> str:
    return "Point{{" + first + ", ".join(f"{{{position}}}" for position in operands) + "}}"
