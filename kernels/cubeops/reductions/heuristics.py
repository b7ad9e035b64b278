"""The family and config for a call that was never tuned."""

import cubejit as cj
from cubeops.parts import axes
from cubeops.reductions import cuda_teams
from cubeops.reductions.cpu_across import across
from cubeops.reductions.cpu_along import along
from cubeops.reductions.problem import Problem

_UNITS_TO_FILL_A_GPU = 1 << 16


def on_cpu(problem: Problem, threads: int) -> cj.Launch:
    if problem.is_innermost:
        return along(problem, threads, rows=8, lines=1)
    return across(problem, threads, depth=16, lines=4)


def on_cuda(problem: Problem, threads: int) -> cj.Launch:
    outputs = axes.count(problem.kept)
    if problem.length <= 16 or (not problem.is_innermost and outputs * 16 >= _UNITS_TO_FILL_A_GPU):
        return cuda_teams.by_unit(problem, threads, units=128)
    if problem.length <= 1024 or outputs * cj.PLANE_DIM >= _UNITS_TO_FILL_A_GPU:
        return cuda_teams.by_plane(problem, threads, units=128, wide=False)
    return cuda_teams.by_cube(problem, threads, units=512, wide=False)
