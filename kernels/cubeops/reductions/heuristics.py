"""The family and config for a call that was never tuned."""

import cubejit as cj
from cubeops.parts import axes
from cubeops.parts.plans import Plan
from cubeops.reductions import cuda_teams
from cubeops.reductions.cpu_across import across
from cubeops.reductions.cpu_along import along
from cubeops.reductions.operations import STEPS_A_RUN
from cubeops.reductions.problem import Problem

_LONG_ROW = 1024  # from here on, folding a row's lanes alone costs little
_UNITS_TO_FILL_A_GPU = 1 << 16


def on_cpu(problem: Problem, threads: int) -> Plan:
    length, count = problem.rough
    has_short_odd_rows = length == STEPS_A_RUN and problem.key.potential_line_size == 1 and count >= 64
    if problem.is_innermost and not has_short_odd_rows:
        rows = 1 if length >= _LONG_ROW and not problem.reduction.finds_index else 8
        return along(problem, threads, rows=rows, lines=8 // rows)
    return across(problem, threads, depth=8 if problem.kept[-1].size >= 256 else 32, lines=4)


def on_cuda(problem: Problem, threads: int) -> cj.Launch:
    outputs = axes.count(problem.kept)
    if problem.length <= 16 or (not problem.is_innermost and outputs * 16 >= _UNITS_TO_FILL_A_GPU):
        return cuda_teams.by_unit(problem, threads, units=128)
    if problem.length <= 1024 or outputs * cj.PLANE_DIM >= _UNITS_TO_FILL_A_GPU:
        return cuda_teams.by_plane(problem, threads, units=128, wide=False)
    return cuda_teams.by_cube(problem, threads, units=512, wide=False)
