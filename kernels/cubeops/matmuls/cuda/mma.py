"""Matmul on the tensor cores of sm_80 and later, for tiles of both operands."""

import cubejit as cj
from cubeops.matmuls.cuda import sm80_kernel
from cubeops.matmuls.cuda.job import Job
from cubeops.matmuls.cuda.products import OnTensorCores
from cubeops.matmuls.options import Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.plans import Plan

# By tile: its planes down, across and along k; the bytes of k in a stage; and the stages.
_SHAPES = {
    (32, 32): ((1, 1, 4), 256, 6),
    (32, 64): ((1, 2, 2), 128, 6),
    (64, 64): ((2, 2, 1), 128, 4),
    (128, 64): ((2, 2, 1), 128, 3),
    (128, 128): ((2, 2, 1), 64, 4),
    (128, 256): ((2, 4, 1), 128, 3),
}
_DIRECT_SHAPES = {(32, 32): ((2, 2, 2), 256, 2), (64, 64): ((4, 2, 1), 128, 2)}
_SPACE = [(tile, 1, False) for tile in _SHAPES] + [((32, 32), 4, False), ((32, 32), 32, False), ((64, 64), 4, False)]
_SPACE += [((32, 32), 1, True), ((32, 32), 4, True), ((64, 64), 1, True)]
CONFIGS = [{"tile": tile, "parts": parts, "direct": direct} for tile, parts, direct in _SPACE]


def tiled(problem: Problem, setting: Setting, *, tile: tuple[int, int], parts: int = 1, direct: bool = False) -> Plan:
    job = Job.of(problem, setting)
    job.require_tensor_cores()
    if tile[0] > 64 and converts(job, setting):
        raise cj.Unsupported("this GPU's mma converts fp8 first, which leaves too few registers for a large tile")
    planes, depth_bytes, stages = (_DIRECT_SHAPES if direct else _SHAPES)[tile]
    pipeline = sm80_kernel.Pipeline(OnTensorCores(tile, planes), depth_bytes, stages, False, direct, parts)
    return sm80_kernel.plan(problem, setting, pipeline)


def converts(job: Job, setting: Setting) -> bool:
    return job.is_fp8 and 90 <= setting.gpu.target.sm < 120
