"""The family and config for a call that was never tuned."""

import cubejit as cj
from cubeops.matmuls import cpu_dots, cpu_tiled, cuda_tiled
from cubeops.matmuls.problem import Problem

_CACHED_BYTES = 128 << 10  # a b this small is as quick to read in place as from a copy


def on_cpu(problem: Problem, threads: int) -> cj.Launch:
    if problem.n < min(problem.m, 8):
        problem = problem.transposed
    m, n, k = problem.m, problem.n, problem.k
    if cpu_dots.applies(problem) and m <= 4 and k >= 32:
        return cpu_dots.dots(problem, threads, rows=4, columns=8)
    if problem.b.order == "columns" and m <= 64 and n >= 4 * m and k >= 256:  # transpose the small one
        return cpu_tiled.packed(problem.transposed, threads, lines=4, depth=768, columns=192)
    lines = 4 if n <= 256 else 3
    if problem.b.order == "rows" and problem.types[1] is problem.accumulator and k * n * 4 <= _CACHED_BYTES:
        return cpu_tiled.streamed(problem, threads, lines=lines, depth=512, columns=4096)
    if problem.b.order == "rows" and m <= 32:
        return cpu_tiled.streamed(problem, threads, lines=lines, depth=8 if m < 3 and n > 256 else 512, columns=4096)
    return cpu_tiled.packed(problem, threads, lines=lines, depth=768, columns=192 * max(1, 256 // max(k, 1)))


def on_cuda(problem: Problem, threads: int) -> cj.Launch:
    if problem.n < min(problem.m, 32):
        problem = problem.transposed
    if problem.m <= 16:
        return cuda_tiled.tiled(problem, threads, block=(16, 32), tile=(2, 2), depth=32)
    if problem.m * problem.n >= 1 << 21 and problem.accumulator.bits == 32:
        return cuda_tiled.tiled(problem, threads, block=(128, 128), tile=(8, 8), depth=16)
    return cuda_tiled.tiled(problem, threads, block=(64, 64), tile=(4, 4), depth=16)
