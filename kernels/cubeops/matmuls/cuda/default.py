"""The family and config on a GPU for a call that was never tuned."""

from contextlib import suppress

import cubejit as cj
from cubeops.matmuls.cuda import mma, skinny, tiled, wgmma
from cubeops.matmuls.cuda.job import Job, ordered
from cubeops.matmuls.cuda.packing import is_readable
from cubeops.matmuls.options import Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts import axes
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

_WORTH_A_COPY = 1 << 28  # multiplies
_WORTH_TMA = 1 << 27
_LEAST_PART_BYTES = 512  # of k


def by_shape(problem: Problem, setting: Setting) -> Plan:
    with suppress(cj.Unsupported):
        return _pipelined(problem, setting)
    if problem.n < min(problem.m, 32):
        problem = problem.transposed
    if problem.m <= 16:
        return tiled.tiled(problem, setting, block=(16, 32), tile=(2, 2), depth=32)
    if _tiles(problem, (128, 128)) >= setting.gpu.multiprocessors and setting.sums.bits == 32:
        return tiled.tiled(problem, setting, block=(128, 128), tile=(8, 8), depth=16)
    parts = _parts(problem, setting, (64, 64), (4, 16))
    return tiled.tiled(problem, setting, block=(64, 64), tile=(4, 4), depth=16, parts=parts)


def _pipelined(problem: Problem, setting: Setting) -> Plan:
    job, (few, many), multiplies = Job.of(problem, setting), sorted(problem[:2]), problem.result_size * problem.k
    is_unaligned = not all(is_readable(job, side) for side in job.sides)
    direct = is_unaligned and multiplies < _WORTH_A_COPY
    has_tensor_cores = job.has_tensor_cores(setting.gpu)
    has_wgmma = has_tensor_cores and setting.gpu.target.name == "sm_90a"
    if _tiles(problem, (32, 32)) <= 4 and _parts(problem, setting, (32, 32), (32,)) > 1 and has_tensor_cores:
        return mma.tiled(problem, setting, tile=(32, 32), parts=32, direct=direct)
    if few <= (8 if has_wgmma and multiplies >= _WORTH_TMA else skinny.MOST_ROWS):
        swap = problem.m <= problem.n
        large, _ = job.sides_of_tile(swap)
        width = 64 if large.dense == "outer" else _skinny_width(few, many)
        parts = _parts(problem, setting, ordered(width, few, swap), (2, 4, 8))
        direct |= not is_readable(job, large)  # it is read once, so a copy would cost more than the product
        return skinny.skinny(problem, setting, width=width, parts=parts, direct=direct)
    if not has_tensor_cores:
        raise cj.Unsupported("there are no tensor cores for these types")
    if has_wgmma and multiplies >= _WORTH_TMA and not direct:
        return wgmma.fitted(problem, setting, rank=0)
    tiles = [(64, 64)] if direct or mma.converts(job, setting) else [(128, 128), (128, 64), (64, 64)]
    tile = next((each for each in tiles if _tiles(problem, each) >= setting.gpu.multiprocessors), (32, 32))
    return mma.tiled(problem, setting, tile=tile, parts=_parts(problem, setting, tile, (4,)), direct=direct)


def _skinny_width(few: int, many: int) -> int:
    width = 32 if few > 8 else 16
    return 2 * width if many > 8192 else width


def _tiles(problem: Problem, tile: tuple[int, int]) -> int:
    return axes.count(problem.batches) * ceil_div(problem.m, tile[0]) * ceil_div(problem.n, tile[1])


def _parts(problem: Problem, setting: Setting, tile: tuple[int, int], choices: tuple[int, ...]) -> int:
    """Of k: the most that are long enough, and give a multiprocessor up to two cubes."""
    cubes = 2 * setting.gpu.multiprocessors // max(_tiles(problem, tile), 1)
    most = min(cubes, problem.k * problem.types[0].bytes // _LEAST_PART_BYTES)
    return max((parts for parts in choices if parts <= most), default=1)
