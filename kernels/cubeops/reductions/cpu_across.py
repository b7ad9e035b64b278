"""CPU reduction whose lines run across the outputs. It takes the rows a few at a time, to read them in order."""

from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.parts import host
from cubeops.parts.matrix import Matrix
from cubeops.reductions.cpu_layout import GATHERED_WIDTH, Layout
from cubeops.reductions.operations import STEPS_A_RUN, Reduction
from cubeops.reductions.problem import Problem

MAX_OUTPUTS = 4096  # of a cube, whose running results should stay in the first-level cache
_CACHE_LINE_BYTES, _BYTES_AHEAD = 64, 768


def across(problem: Problem, threads: int, *, depth: int, lines: int) -> cj.Launch:
    """Combines `depth` rows of `lines` lines in registers before it touches the running results."""
    if problem.is_innermost and problem.length > STEPS_A_RUN:
        raise cf.Unsupported("the reduced axis has the closest elements, and NumPy adds those pairwise")
    reduction, (outputs, (stride, _)) = problem.reduction, problem.kept[-1]
    width = host.line_width(reduction.input, reduction.accumulator, *[reduction.index_type] * reduction.finds_index)
    if stride != 1 and outputs > 1:
        width, lines = min(width, GATHERED_WIDTH), 1
    lines = 1 if outputs <= width else lines
    layout = Layout.of(problem, threads, lines * width, MAX_OUTPUTS, along=False)
    return reduce_across.bind(
        cubes=layout.cubes, layout=layout, depth=depth, reduction=reduction, lines=lines, width=width
    )


@cj.kernel
def reduce_across(
    source: cj.Tensor,
    result: cj.Tensor,
    layout: Layout,
    depth: int,
    reduction: cj.comptime[Reduction],
    lines: cj.comptime[int],
    width: cj.comptime[int],
) -> None:
    x, out, first, end = layout.views(source, result)
    running = [cj.shared(part.type.scalar, MAX_OUTPUTS) for part in reduction.start(width)]
    for start in range(0, max(layout.length, 1), depth):
        stop = min(start + depth, layout.length)
        for column in range(first, end, lines * width):
            states = _scan(reduction, x.at(0, column), start, stop, end - column, lines, width)
            for index, state in enumerate(states):
                at = column + index * width
                if start > 0:
                    state = reduction.combine(tuple(part.load(at - first, width) for part in running), state)
                if stop == layout.length:
                    out.store(0, at, reduction.finish(state, layout.length), end - at)
                else:
                    for part, value in zip(running, state, strict=True):
                        part.store(at - first, value)


@cj.function
def _scan(reduction: Reduction, x: Matrix, start: Any, stop: Any, columns: Any, lines: int, width: int) -> list:
    states = [reduction.start(width)] * lines
    for row in range(start, stop):
        for at in cj.unroll(0, lines * width, max(width, _CACHE_LINE_BYTES // x.data.type.bytes)):
            x.prefetch(row, at + _BYTES_AHEAD // x.data.type.bytes)
        loaded = [x.load(row, at, width, columns - at) for at in range(0, lines * width, width)]
        states = [
            reduction.combine(state, reduction.state(line, row)) for state, line in zip(states, loaded, strict=True)
        ]
    return states
