"""The family and config on a GPU for a call that was never tuned."""

import cubejit as cj
from cubeops.parts.plans import Plan
from cubeops.reductions.cuda.across import across
from cubeops.reductions.cuda.along import along
from cubeops.reductions.cuda.loads import LINE_BYTES
from cubeops.reductions.problem import Problem

_CROWD = 2048
_SHORTEST, _LONGEST, _FEW_ROWS = 16, 4096, 256  # as the key has them
_SMALL_BYTES, _LARGE_BYTES = 4 << 20, 32 << 20


def by_shape(problem: Problem, gpu: cj.Gpu) -> Plan:
    length, outputs = problem.rough
    is_ragged = problem.key.potential_line_size * problem.reduction.input.bytes < LINE_BYTES
    if problem.stride == 1 and not (length == _SHORTEST and is_ragged):
        # A large cube reads a long row in few rounds, which saves the second launch.
        units = 1024 if length == _LONGEST and outputs <= _FEW_ROWS else 256
        return along(problem, gpu, units=units, loads=4, crowd=_CROWD)
    # Narrow cubes spread a small array over the GPU. Wide ones read memory in longer runs.
    side_by_side = 2 if problem.input_bytes <= _SMALL_BYTES else 8 if problem.input_bytes <= _LARGE_BYTES else 32
    loads = 8 if problem.reduction.input.bytes < 4 else 4  # longer lines of states leave room for half as many units
    return across(problem, gpu, units=256, loads=loads, crowd=_CROWD, side_by_side=side_by_side)
