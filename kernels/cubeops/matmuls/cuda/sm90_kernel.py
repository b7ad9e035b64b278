"""The kernel of sm_90a: one unit has TMA fetch, and warpgroups multiply with wgmma, tile after tile."""

from typing import Any

import cubejit as cj
from cubeops.matmuls.cuda.epilogue import Result, Sums
from cubeops.matmuls.cuda.epilogue_tma import Outlet, result_tiles
from cubeops.matmuls.cuda.feeds import Feed, Ring, prefetch_map, tiles_of
from cubeops.matmuls.cuda.job import Job, Walk, ordered
from cubeops.matmuls.cuda.packing import on_readable_operands
from cubeops.matmuls.cuda.tiling import DEPTH_BYTES, WGMMA_ROWS, Tiling
from cubeops.matmuls.options import Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

_WGMMA_DEPTH_BYTES = 32


def plan(problem: Problem, setting: Setting, tiling: Tiling) -> Plan:
    whole, out_bytes = Job.of(problem, setting), problem.types[2].bytes
    whole.require_tensor_cores()
    if setting.gpu.target.name != "sm_90a":
        raise cj.Unsupported("needs sm_90a")
    if not tiling.fits(whole, out_bytes):
        raise cj.Unsupported("its tile does not fit the registers or the shared memory in these types")
    walk = Walk.of(whole, (tiling.rows * tiling.sharers, tiling.columns), tiling.swap)
    # As few cubes as need no more waves: the rest would only compete for L2 and for power.
    waves = ceil_div(walk.count, max(setting.gpu.multiprocessors * tiling.residents // tiling.sharers, 1))
    clusters, cluster = ceil_div(walk.count, waves if tiling.parts == 1 else 1), tiling.sharers * tiling.parts

    def bind(job: Job) -> cj.Launch:
        sizes = ordered((tiling.rows, 1), (tiling.columns, tiling.sharers), tiling.swap)
        first, second = (tiles_of(job, side, *size) for side, size in zip(job.sides, sizes, strict=True))
        kernel = persistent_matmul if tiling.parts == 1 else split_matmul
        out = {"out": result_tiles(job, tiling.outlet(out_bytes))} if tiling.parts == 1 else {}
        return kernel.bind(
            cubes=clusters * cluster,
            units=tiling.units(job),
            cluster=cluster,
            first=first,
            second=second,
            job=job,
            walk=walk,
            steps=ceil_div(job.k * job.element_bytes, DEPTH_BYTES * tiling.parts),
            tiling=tiling,
            **out,
            **job.scales.arguments,
        )

    return on_readable_operands(whole, bind)


@cj.kernel
def persistent_matmul(
    first: cj.TensorMap,
    second: cj.TensorMap,
    row_scales: cj.Tensor | None,
    column_scales: cj.Tensor | None,
    out: cj.TensorMap,
    job: Job,
    walk: Walk,
    steps: cj.u32,
    tiling: cj.comptime[Tiling],
) -> None:
    """The clusters take the tiles in turn. `may_start` keeps alternating warpgroups in the order of the ring."""
    feeds, panels = _feeds(first, second, job, tiling, out.type), tiling.outlet(out.type.bytes)
    outlets = panels.allocate(out.type, tiling.consumers)
    may_start = cj.barriers(2)
    if tiling.alternate and cj.UNIT_POS == 0:
        for barrier in may_start:
            barrier.init(4)
    ring, plane, group = _start(feeds, tiling)
    index, clusters = cj.u32(cj.CUBE_POS_X) // tiling.sharers, cj.u32(cj.CUBE_COUNT_X) // tiling.sharers
    turn, registers = cj.u32(0), tiling.traded_registers(job)

    if group == tiling.consumers:
        if registers:
            cj.set_max_registers(registers[0], increase=False)
        if plane % 4 == 0 and cj.plane_elect():
            while index < walk.count:
                _fetch(feeds, ring, job, _tile(job, walk, index, tiling), turn, steps, 0)
                index, turn = index + clusters, turn + steps
            if tiling.pair:  # the other cube still arrives at this one's barriers
                for last in range(turn, turn + len(ring.full)):
                    ring.wait_until_empty(last)
    else:
        if registers:
            cj.set_max_registers(registers[1], increase=True)
        if cj.UNIT_POS == 0:
            prefetch_map(out)
        rounds, my_top = cj.u32(0), 0 if tiling.team == 1 else group * (tiling.rows // 2)
        if tiling.alternate:  # each has every other one of the cube's tiles
            index, clusters, turn = index + cj.u32(group) * clusters, 2 * clusters, cj.u32(group) * steps
        while index < walk.count:
            batch, top, left = _tile(job, walk, index, tiling)
            if tiling.alternate:
                may_start[group].wait_parity(rounds + cj.u32(group) + 1)
            when_issued = may_start[1 - group] if tiling.alternate else None
            blocks = _multiply(feeds, ring, job, tiling, my_top, turn, steps, when_issued)
            result = Result(out, job, batch, row_scales, column_scales)
            Outlet(out, panels, outlets, group, tiling.swap).store(blocks, result, top + my_top, left)
            index, rounds, turn = index + clusters, rounds + 1, turn + steps * (2 if tiling.alternate else 1)
        if cj.UNIT_POS % cj.WARPGROUP_DIM == 0:
            cj.wait_stores(only_reads=True)


@cj.kernel
def split_matmul(
    first: cj.TensorMap,
    second: cj.TensorMap,
    row_scales: cj.Tensor | None,
    column_scales: cj.Tensor | None,
    out: cj.Tensor,
    job: Job,
    walk: Walk,
    steps: cj.u32,
    tiling: cj.comptime[Tiling],
) -> None:
    """A cluster has one tile, and each of its cubes a part of k."""
    feeds, sums = _feeds(first, second, job, tiling, out.type), Sums((tiling.rows, tiling.columns), tiling.swap)
    ring, plane, group = _start(feeds, tiling)
    index, part = divmod(cj.u32(cj.CUBE_POS_X), tiling.parts)
    batch, top, left = _tile(job, walk, index, tiling)
    larger = feeds[1] if tiling.columns > tiling.rows else feeds[0]
    memory = larger.memory.view(job.sums, *sums.shape)

    if group == tiling.consumers:
        if plane % 4 == 0 and cj.plane_elect():
            _fetch(feeds, ring, job, (batch, top, left), cj.u32(0), steps, part * steps)
    else:
        my_top = group * (tiling.rows // tiling.team)
        blocks = _multiply(feeds, ring, job, tiling, my_top, cj.u32(0), steps, None)
        cj.sync_units(1, tiling.consumers * cj.WARPGROUP_DIM)  # the sums take the place of the stages
        for at, block in enumerate(blocks):
            corner = sums.offset(0, my_top + at * WGMMA_ROWS + cj.i32(cj.PLANE_POS) % 4 * 16, 0)
            sums.put(memory, corner, [block.load(four, 4) for four in range(0, block.size, 4)])
    result = Result(out, job, batch, row_scales, column_scales)
    sums.write(memory, result, top, left, tiling.parts, tiling.units(job))


def _feeds(first: Any, second: Any, job: Job, tiling: Tiling, result: cj.Type) -> list[Feed]:
    operands = ordered((first, job.sides[0], False), (second, job.sides[1], tiling.streams), tiling.swap)
    return [
        Feed.of(map, side, size, tiling.stages(result.bytes), is_read_once)
        for (map, side, is_read_once), size in zip(operands, tiling[:2], strict=True)
    ]


@cj.function
def _start(feeds: list[Feed], tiling: Tiling) -> tuple[Ring, Any, Any]:
    """Returns the ring, and this unit's plane and warpgroup: by a broadcast, so that they get uniform registers."""
    cj.resident_cubes(tiling.residents)
    stages = feeds[0].memory.shape[0]
    ring = Ring(cj.barriers(stages), cj.barriers(stages), tiling.sharers)
    plane = cj.plane_broadcast(cj.i32(cj.PLANE_POS))
    if plane == 4 * tiling.consumers and cj.plane_elect():
        for feed in feeds:
            prefetch_map(feed.map)
    ring.init(4 * tiling.team, plane)
    (cj.meet_cluster if tiling.pair else cj.sync_cube)()
    return ring, plane, plane // 4


def _tile(job: Job, walk: Walk, index: Any, tiling: Tiling) -> tuple[Any, Any, Any]:
    """Its batch, first row and first column."""
    batch, down, across = walk.tile(job, index)
    down = 2 * down + cj.i32(cj.CUBE_POS_CLUSTER) if tiling.pair else down
    return batch, down * tiling.rows, across * tiling.columns


@cj.function
def _fetch(feeds: list[Feed], ring: Ring, job: Job, tile: tuple, turn: Any, steps: Any, first_step: Any) -> None:
    """Steps past the end of k are zeros, which cost no reads."""
    batch, size = job.split_batch(tile[0]), sum(feed.panels.lines * feed.panels.run for feed in feeds)
    for step in range(cj.u32(0), steps):
        stage, k = ring.wait_until_empty(turn + step), cj.i32(first_step + step) * (DEPTH_BYTES // job.element_bytes)
        ring.full[stage].arrive_and_expect(size * job.element_bytes)
        for feed, outer in zip(feeds, tile[1:], strict=True):
            feed.fetch(stage, batch, outer, k, ring.full[stage])


@cj.function
def _multiply(
    feeds: list[Feed], ring: Ring, job: Job, tiling: Tiling, top: Any, turn: Any, steps: Any, when_issued: Any
) -> list[cj.Array]:
    """Returns an accumulator for each 64 rows from `top` on.

    wgmma keeps only about 14 bits of a sum of fp8 products, so those of each stage are added to the totals in f32.
    """
    rows = range(0, tiling.rows // tiling.team, WGMMA_ROWS)
    blocks = [cj.wgmma_accumulator(job.sums, tiling.columns) for _ in rows]
    totals = [cj.wgmma_accumulator(job.sums, tiling.columns) for _ in rows] if job.is_fp8 else blocks
    if job.is_fp8:
        for total in totals:
            for at in cj.unroll(total.size):
                total[at] = 0

    starts, previous = (feeds[0].descriptor(top), feeds[1].descriptor(0)), cj.u32(0)
    for step in range(cj.u32(0), steps):
        stage = ring.wait_until_full(turn + step)
        a, b = (start + feed.distance(stage, 0, 0) for start, feed in zip(starts, feeds, strict=True))
        cj.wgmma_fence(*blocks)
        for k in cj.unroll(0, DEPTH_BYTES // job.element_bytes, _WGMMA_DEPTH_BYTES // job.element_bytes):
            for row, block in zip(rows, blocks, strict=True):
                adds = k > 0 or (not job.is_fp8 and step > 0)
                cj.wgmma(block, a + feeds[0].distance(0, row, k), b + feeds[1].distance(0, 0, k), adds)
        cj.wgmma_commit()
        if job.is_fp8:
            cj.wgmma_wait(0, *blocks)
            ring.release(stage)
            for total, block in zip(totals, blocks, strict=True):
                for at in cj.unroll(total.size):
                    total[at] += block[at]
        else:
            cj.wgmma_wait(1)  # the step before is done, and this one keeps the tensor cores busy
            if step > 0:
                ring.release(previous)
            previous = stage

    if when_issued is not None and cj.UNIT_POS_PLANE == 0:
        when_issued.arrive()
    if not job.is_fp8:
        cj.wgmma_wait(0, *blocks)
        ring.release(previous)
    return totals
