"""The family and config for a call that was never tuned."""

import cubejit as cj
from cubeops.matmuls import cpu_dots, cpu_tiled, cuda_tiled
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.operands import round_up

_CACHED_BYTES = 128 << 10  # a b this small is as quick to read in place as from a copy
_PACKED_BYTES = 576 << 10  # about half of a second-level cache


def on_cpu(problem: Problem, threads: int) -> cj.Launch:
    if problem.n < min(problem.m, 8) and (problem.k >= 8 * problem.n or problem.a.order != "rows"):
        problem = problem.transposed  # lines run along n, and would be mostly empty
    m, n, k, type = problem.m, problem.n, problem.k, problem.accumulator
    if cpu_dots.applies(problem) and m <= 4 and k >= 8 * m:
        return cpu_dots.dots(problem, threads, rows=4, columns=8)
    if problem.b.order == "columns" and m <= 64 and n >= 4 * m and k >= 256:  # transpose the small one
        return cpu_tiled.packed(problem.transposed, threads, lines=4, depth=768, columns=192)

    lines = _least_padding(n, host.line_width(type))
    if problem.b.order == "rows" and (m <= 32 or (problem.types[1] is type and k * n * type.bytes <= _CACHED_BYTES)):
        lines, depth = (8, 32) if m == 1 and n > 256 else (lines, 512)
        return cpu_tiled.streamed(problem, threads, lines=lines, depth=depth, columns=4096)
    # Deep blocks pass over the result less often, and wide ones copy a less often, if it must be copied.
    depth = 768 if problem.a.order == "rows" and problem.types[0] is type else 192
    columns = _PACKED_BYTES // type.bytes // max(min(depth, k), 192)
    return cpu_tiled.packed(problem, threads, lines=lines, depth=depth, columns=columns)


def _least_padding(columns: int, width: int) -> int:
    """The lines of a tile. With 16 registers, 4 lines leave too few for the rows."""
    choices = (3, 4) if host.accumulator_registers() >= 24 else (2, 3)
    if columns > 32 * width:
        return choices[0]
    return min(choices, key=lambda lines: round_up(columns, lines * width))


def on_cuda(problem: Problem, threads: int) -> cj.Launch:
    if problem.n < min(problem.m, 32):
        problem = problem.transposed
    if problem.m <= 16:
        return cuda_tiled.tiled(problem, threads, block=(16, 32), tile=(2, 2), depth=32)
    if problem.m * problem.n >= 1 << 21 and problem.accumulator.bits == 32:
        return cuda_tiled.tiled(problem, threads, block=(128, 128), tile=(8, 8), depth=16)
    return cuda_tiled.tiled(problem, threads, block=(64, 64), tile=(4, 4), depth=16)
