"""Matmul of a few rows, or columns, with a large operand: what counts is to keep many reads of that one in flight."""

import cubejit as cj
from cubeops.matmuls.cuda import sm80_kernel
from cubeops.matmuls.cuda.job import CHUNK_BYTES, Job
from cubeops.matmuls.cuda.products import ByUnits, OnTensorCores
from cubeops.matmuls.options import Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

MOST_ROWS = 32
_PLANE_BYTES, _DIRECT_PLANE_ELEMENTS = 2048, 512  # that a plane fetches of the large operand for a stage
_RING_BYTES = 72 << 10  # three cubes of four planes fit on a multiprocessor
_SPACE = [(width, parts, False) for width in (16, 32, 64) for parts in (1, 2, 4, 8) if 4 * parts <= width]
_SPACE += [(16, 1, True), (16, 4, True), (64, 1, True)]
CONFIGS = [{"width": width, "parts": parts, "direct": direct} for width, parts, direct in _SPACE]


def skinny(problem: Problem, setting: Setting, *, width: int, parts: int, direct: bool) -> Plan:
    """A cube has `width` lines of the large operand as its tile's rows, and its planes share k."""
    job, (batches, m, n, k) = Job.of(problem, setting), problem.rough
    if min(m, n) > 2 * MOST_ROWS:
        raise cj.Unsupported(f"takes up to {2 * MOST_ROWS} rows or columns")
    swap, few, size = m <= n, min(m, n, MOST_ROWS), job.element_bytes
    # A cube that has a multiprocessor to itself needs twice the planes to keep it busy.
    is_alone = batches * ceil_div(max(m, n), width) * parts <= setting.gpu.multiprocessors
    planes = 8 if parts <= 2 and (direct or (is_alone and k * size * width >= 8 * parts * _PLANE_BYTES)) else 4
    ring_bytes = min(2 * _RING_BYTES if is_alone else _RING_BYTES, setting.gpu.target.shared_bytes)

    product: OnTensorCores | ByUnits
    if job.has_tensor_cores(setting.gpu):
        product = OnTensorCores((width, max(few, 8)), (1, 1, planes))
    else:  # the small side is a whole chunk wide if it is copied across, and a result's row at least 4
        least = CHUNK_BYTES // size if job.sides[not swap].dense == "outer" else 1 if swap else 4
        product = ByUnits((width, max(few, least)), 32 * planes)
    depth = planes * (_DIRECT_PLANE_ELEMENTS * size if direct else _PLANE_BYTES) // max(product.tile)
    stages = 2 if direct else ring_bytes // (depth * sum(product.tile))
    return sm80_kernel.plan(problem, setting, sm80_kernel.Pipeline(product, depth, stages, swap, direct, parts))
