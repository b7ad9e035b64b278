"""The family and config on a CPU for a call that was never tuned."""

import cubefarm as cf
from cubeops.parts.plans import Plan
from cubeops.reductions.cpu.across import across
from cubeops.reductions.cpu.along import along
from cubeops.reductions.cpu.layout import suits_along
from cubeops.reductions.operations import ARITHMETIC, STEPS_A_RUN
from cubeops.reductions.problem import Problem

_LONG_ROW = 512
_LARGE_COPY_BYTES = 128 << 10
_FEW_ROWS = 16  # a last group that is not full would waste too much


def by_shape(problem: Problem, threads: int) -> Plan:
    (length, count), key, reduction = problem.rough, problem.key, problem.reduction
    keeps_values = reduction.op in ("min", "max") or (
        reduction.op in ARITHMETIC and reduction.input is reduction.accumulator
    )
    if problem.length == 1 and keeps_values and problem.input_bytes >= _LARGE_COPY_BYTES:
        raise cf.Unsupported("an axis of one element is a copy, which the array's library makes faster")
    fills_no_line = length == STEPS_A_RUN and (key.potential_line_size < 4 or not key.axis_is_contiguous)
    if not suits_along(problem) or (fills_no_line and count > _FEW_ROWS):
        return across(problem, threads, depth=8, fetch=False)
    return along(problem, threads, rows=8 if length < _LONG_ROW else 4 if count > _FEW_ROWS else 1, fetch=0)
