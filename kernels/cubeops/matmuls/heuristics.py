"""The family and config for a call that was never tuned."""

import cubejit as cj
from cubeops.matmuls import cpu_dots, cpu_tiled, cuda_tiled
from cubeops.matmuls.problem import Problem


def on_cpu(problem: Problem, threads: int) -> cj.Launch:
    if problem.n < min(problem.m, 8):
        problem = problem.transposed
    if cpu_dots.applies(problem) and problem.m <= 16 and problem.k >= 32:
        return cpu_dots.dots(problem, threads, rows=4, columns=4)
    if problem.b.order == "rows" and problem.m <= 16:
        return cpu_tiled.streamed(problem, threads, lines=3, depth=16, columns=4096)
    return cpu_tiled.packed(problem, threads, lines=3, depth=384, columns=384)


def on_cuda(problem: Problem, threads: int) -> cj.Launch:
    if problem.n < min(problem.m, 32):
        problem = problem.transposed
    if problem.m <= 16:
        return cuda_tiled.tiled(problem, threads, block=(16, 32), tile=(2, 2), depth=32)
    if problem.m * problem.n >= 1 << 21 and problem.accumulator.bits == 32:
        return cuda_tiled.tiled(problem, threads, block=(128, 128), tile=(8, 8), depth=16)
    return cuda_tiled.tiled(problem, threads, block=(64, 64), tile=(4, 4), depth=16)
