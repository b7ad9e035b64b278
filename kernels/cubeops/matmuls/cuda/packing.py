"""Copies an operand first if 16-byte copies and TMA cannot read it where it is."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array, dense_strides
from cubejit.dtypes import dtype_name
from cubeops.matmuls.cuda.job import CHUNK_BYTES, Divisor, Job, Side, ordered
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

_UNITS = 256
_PITCH_BYTES = 128  # so that a tile's rows are whole cache lines


class Copy(NamedTuple):
    """Of one operand, as lines of chunks. A broadcast batch axis stays one."""

    count: cj.u32  # of chunks
    axes: tuple[Divisor, ...]  # the fastest first: lines and chunks, in the order that reads neighbours, then batches
    source: Side
    target: Side


def is_readable(job: Job, side: Side) -> bool:
    """Whether it is whole, aligned chunks along the axis that the inner product needs."""
    if side.dense != layout_for(job, side):
        return False
    lines, run = ordered(side.size, job.k, side.dense != "k")
    strides = [run, *filter(None, side.batch_strides)]
    if lines > 1:
        strides.append(side.pitch)
    return all(stride > 0 and stride * job.element_bytes % CHUNK_BYTES == 0 for stride in strides)


def layout_for(job: Job, side: Side) -> str:
    """The dense axis that the inner product needs. Tensor cores transpose only halves."""
    return "outer" if side.dense == "outer" and (job.element_bytes == 2 or not job.suits_tensor_cores) else "k"


def on_readable_operands(job: Job, bind: Callable[[Job], Plan]) -> Plan:
    """`bind` gets the job with aligned operands, and is the same binary whichever of them are copies."""
    wanted = [not is_readable(job, side) for side in job.sides]
    usual, pack = _plan(job, bind, wanted)
    on_copies = cache(lambda: _plan(job, bind, [True, True]))

    def run(first: Array, second: Array, *others: Array) -> None:
        try:
            usual(*pack(first, second), *others)
        except cj.Unsupported:  # like calls share a plan wherever their arrays start
            if not (arrays.pointer(first) | arrays.pointer(second)) % CHUNK_BYTES:
                raise
            multiply, pack_both = on_copies()
            multiply(*pack_both(first, second), *others)

    return run


def _plan(job: Job, bind: Callable[[Job], Plan], wanted: list[bool]) -> tuple[Plan, Callable[..., list[Array]]]:
    """The product, and what gives it its operands."""
    copies, sizes = zip(*(_copy(job, side, each) for side, each in zip(job.sides, wanted, strict=True)), strict=True)
    cubes = ceil_div(sum(copy.count for copy in copies), _UNITS)
    launch = pack_operands.bind(cubes=cubes, units=_UNITS, k=job.k, copies=copies)

    def pack(*given: Array) -> list[Array]:
        if not cubes:
            launch.precompile(*given, *given)  # other calls of the key need copies
            return list(given)
        rooms = [arrays.empty([size], dtype_name(x.dtype), like=x) for x, size in zip(given, sizes, strict=True)]
        launch(*given, *rooms)
        return [room if is_copy else x for room, x, is_copy in zip(rooms, given, wanted, strict=True)]

    return bind(job._replace(sides=tuple(copy.target if copy.count else copy.source for copy in copies))), pack


def _copy(job: Job, side: Side, is_wanted: bool) -> tuple[Copy, int]:
    """With the elements of its target."""
    dense, size = layout_for(job, side), job.element_bytes
    lines, run = ordered(side.size, job.k, dense != "k")
    pitch, chunks = ceil_div(run * size, _PITCH_BYTES) * _PITCH_BYTES // size, ceil_div(run * size, CHUNK_BYTES)
    if run * size < _PITCH_BYTES:
        pitch = chunks * CHUNK_BYTES // size
    batches = side.batch_shape(job.batches)
    strides = dense_strides((*batches, lines, pitch))
    batch_strides = tuple(stride if count > 1 else 0 for stride, count in zip(strides, batches, strict=False))
    target = Side(side.size, *ordered(pitch, 1, dense != "k"), batch_strides, dense, side.type)
    axes = *ordered(chunks, lines, side.dense not in (dense, "neither")), *reversed(batches)
    count = math.prod(axes) if is_wanted else 0
    if count >= 1 << 30:
        raise cj.Unsupported("an operand is too large to copy")
    return Copy(count, tuple(map(Divisor.of, axes)), side, target), math.prod(batches) * lines * pitch if count else 1


@cj.kernel
def pack_operands(
    first: cj.Tensor,
    second: cj.Tensor,
    first_copy: cj.Tensor,
    second_copy: cj.Tensor,
    k: cj.i32,
    copies: tuple[Copy, ...],
) -> None:
    index = cj.u32(cj.ABSOLUTE_POS_X)
    if index < copies[0].count:
        _copy_chunk(bits_of(first), bits_of(first_copy), copies[0], k, index)
    elif index - copies[0].count < copies[1].count:
        _copy_chunk(bits_of(second), bits_of(second_copy), copies[1], k, index - copies[0].count)


def _copy_chunk(source: cj.Array, target: cj.Array, copy: Copy, k: Any, index: Any) -> None:
    old, new, width, places = copy.source, copy.target, CHUNK_BYTES // source.type.bytes, []
    for axis in copy.axes:
        index, place = axis.split(index)
        places.append(cj.i64(place))
    chunk, line = ordered(places[0], places[1], old.dense not in (new.dense, "neither"))
    batch, at, swap = places[:1:-1], chunk * width, new.dense != "k"
    first, left = old.start(batch) + old.offset(*ordered(line, at, swap)), (old.size if swap else k) - at
    lanes = [source.load(first + old.offset(*ordered(0, lane, swap)), 1, left - lane) for lane in range(width)]
    target.store(new.start(batch) + new.offset(*ordered(line, at, swap)), cj.line(lanes))


def bits_of(array: cj.Array) -> cj.Array:
    return array.view(cj.type_of(f"u{array.type.bits}"))
