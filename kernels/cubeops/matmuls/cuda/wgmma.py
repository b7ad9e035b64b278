"""Matmul for sm_90a: tilings that serve a whole key, and those that a model fits to one call's sizes."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import cubejit as cj
from cubeops.matmuls.cuda import sm90_kernel
from cubeops.matmuls.cuda.job import Job
from cubeops.matmuls.cuda.packing import layout_for
from cubeops.matmuls.cuda.tiling import DEPTH_BYTES, WGMMA_ROWS, Tiling
from cubeops.matmuls.options import Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

_USUAL = [
    Tiling(128, 256, pair=True),
    Tiling(128, 256, pair=True, most_stages=3),  # which leaves room to store a whole tile at once
    Tiling(128, 256, pair=True, swap=True),
    Tiling(256, 128, pair=True),
    Tiling(128, 192, pair=True),
    Tiling(128, 128, pair=True, alternate=True),
    Tiling(128, 128, pair=True),
    Tiling(128, 128),
    Tiling(128, 128, parts=4),  # some GPUs hold more such clusters than the model counts on
    Tiling(128, 64),
    Tiling(64, 128, residents=2),
    Tiling(64, 64, residents=2),
    Tiling(128, 64, swap=True, parts=2),
    Tiling(64, 64, swap=True, parts=2, residents=2),
    Tiling(64, 64, swap=True, parts=4, residents=2),
    Tiling(64, 32, swap=True, residents=2, streams=True),
    Tiling(64, 32, swap=True, parts=2, residents=2, streams=True),
    Tiling(64, 16, swap=True, parts=4, residents=2, streams=True),
]
_COLUMNS = 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 256
_MODES: list[dict[str, Any]] = [{"pair": pair, "alternate": each} for pair in (False, True) for each in (False, True)]
_MODES += [{"parts": parts} for parts in (2, 3, 4, 6, 8)]

# An H100's rough rates, in a cycle, and delays, in cycles. They only put tilings in order: a sweep times the best.
_SUMS_OF_A_STAGE, _SUMS_STORED, _SUMS_EXCHANGED = 32, 24, 4
_BYTES_INTO_A_CUBE, _BYTES_FROM_L2, _BYTES_FROM_MEMORY = 56, 4800, 1700
_LEAST_STEP, _STORE_DELAY, _PAIR_DELAY, _SPLIT_DELAY = 200, 300, 300, 1000
_COST_OF_THREE_STAGES = 1.04
# The share of multiprocessors that clusters of a size can fill, since one cannot span two of their groups.
_REACH = {3: 0.88, 4: 0.91, 6: 0.77, 8: 0.91}
_STREAMED_BYTES = 4 << 20
CONFIGS = [tiling._asdict() for tiling in _USUAL]


def usual(problem: Problem, setting: Setting, **tiling: Any) -> Plan:
    return sm90_kernel.plan(problem, setting, Tiling(**tiling))


def fitted(problem: Problem, setting: Setting, *, rank: int) -> Plan:
    job = Job.of(problem, setting)
    job.require_tensor_cores()
    tilings = ranked(job, setting.gpu, problem.types[2].bytes)
    if rank >= len(tilings):
        raise cj.Unsupported(f"only {len(tilings)} kinds of tiling suit this call")
    return sm90_kernel.plan(problem, setting, tilings[rank])


@lru_cache(maxsize=64)  # a sweep asks once for each rank
def ranked(job: Job, gpu: cj.Gpu, out_bytes: int) -> list[Tiling]:
    """The best tiling of each kind, the best first. The model is too rough to choose among kinds."""
    kinds: dict[tuple, Tiling] = {}
    for tiling in sorted(_candidates(job, gpu, out_bytes), key=lambda each: _cycles(job, gpu, each, out_bytes)):
        kind = tiling.rows, tiling.columns // 64, tiling.pair, tiling.alternate, tiling.parts, tiling.streams
        kinds.setdefault(kind, tiling)
    return list(kinds.values())


def _candidates(job: Job, gpu: cj.Gpu, out_bytes: int) -> Iterator[Tiling]:
    first, second = job.sides
    is_large = job.batch_count * second.size * job.k * job.element_bytes >= _STREAMED_BYTES
    for swap, rows, columns, mode in product((False, True), (64, 128, 256), _COLUMNS, _MODES):
        tiling = Tiling(rows, columns, swap, **mode)
        cubes, slots = cube_count(job, tiling), _slots(gpu, tiling)
        if not _is_sensible(job, tiling, cubes / slots):
            continue
        if cubes > slots and not tiling.alternate and tiling._replace(residents=2).fits(job, out_bytes):
            tiling = tiling._replace(residents=2)
        if tiling.fits(job, out_bytes):
            if is_large and first.size <= (columns if swap else rows * tiling.sharers):
                yield tiling._replace(streams=True)
            yield tiling


def _is_sensible(job: Job, tiling: Tiling, waves: float) -> bool:
    a, b = job.sides_of_tile(tiling.swap)
    is_too_large = tiling.rows * tiling.sharers >= max(2 * a.size, 2 * WGMMA_ROWS) or tiling.columns >= b.size + 32
    is_wrong_way = a.size <= WGMMA_ROWS // 2 < b.size
    has_narrow_panels = layout_for(job, b) == "outer" and tiling.columns % 32 != 0
    is_too_split = tiling.parts > 1 and (waves > 2 or 2 * tiling.parts * DEPTH_BYTES > job.k * job.element_bytes)
    gains_nothing = (tiling.alternate and waves <= 1) or (tiling.pair and 2 * tiling.columns < tiling.rows)
    return not (is_too_large or is_wrong_way or has_narrow_panels or is_too_split or gains_nothing)


def cube_count(job: Job, tiling: Tiling) -> int:
    a, b = job.sides_of_tile(tiling.swap)
    clusters = job.batch_count * ceil_div(a.size, tiling.rows * tiling.sharers) * ceil_div(b.size, tiling.columns)
    return clusters * tiling.sharers * tiling.parts


def _slots(gpu: cj.Gpu, tiling: Tiling) -> int:
    return math.ceil(gpu.multiprocessors * _REACH.get(tiling.parts, 1))


def _cycles(job: Job, gpu: cj.Gpu, tiling: Tiling, out_bytes: int) -> float:
    (rows, columns, *_), cubes = tiling, cube_count(job, tiling)
    waves, steps = ceil_div(cubes, _slots(gpu, tiling)), ceil_div(job.k * job.element_bytes, DEPTH_BYTES * tiling.parts)
    shared_lines = rows // WGMMA_ROWS * (WGMMA_ROWS + columns) + (rows + columns) / 2  # read, and written
    operands = job.batch_count * sum(side.size for side in job.sides) * job.k * job.element_bytes
    limits = (
        waves * steps * max(rows * columns / _SUMS_OF_A_STAGE, shared_lines, _LEAST_STEP),
        waves * steps * (rows + columns) * DEPTH_BYTES / _BYTES_INTO_A_CUBE,
        cubes * steps * (rows + columns / tiling.sharers) * DEPTH_BYTES / _BYTES_FROM_L2,
        operands / _BYTES_FROM_MEMORY,
    )
    if tiling.parts > 1:
        ending = waves * (_SPLIT_DELAY + rows * columns / _SUMS_EXCHANGED)
    else:
        stores = ceil_div(rows // tiling.team * columns, math.prod(tiling.outlet(out_bytes)[:2]))
        ending = (1 if tiling.alternate else waves) * (rows * columns / _SUMS_STORED + stores * _STORE_DELAY)
    multiplying = sum(limit**6 for limit in limits) ** (1 / 6)  # limits that are close hinder each other
    if tiling.stages(out_bytes) == 3:
        multiplying *= _COST_OF_THREE_STAGES
    return multiplying + ending + (_PAIR_DELAY if tiling.pair else 0)
