"""CPU reduction whose lines run along the reduced axis. It works on a few rows at once, and folds their lanes last."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.parts import axes, host
from cubeops.parts.lanes import fold_each, fold_pairwise
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import round_up
from cubeops.reductions.cpu_layout import GATHERED_WIDTH, Layout
from cubeops.reductions.operations import STEPS_A_RUN, Reduction, fold_runs
from cubeops.reductions.problem import Problem

_FEWEST_LINES_A_PART, _MOST_PARTS = 32, 16


def along(problem: Problem, threads: int, *, rows: int, lines: int) -> cj.Launch:
    """Keeps `lines` accumulators for each of `rows` rows."""
    if not problem.is_innermost:
        raise cf.Unsupported("another axis has closer elements than the reduced one")
    reduction = problem.reduction
    width = host.line_width(reduction.input, reduction.accumulator)
    if problem.stride != 1:
        width, rows, lines = min(width, GATHERED_WIDTH), 1, 2
    fewer_rows = max(1, min(rows, width, cf.anchor(axes.count(problem.kept), base=4)))
    lines = min(lines * rows // fewer_rows, 8)
    layout = Layout.of(problem, threads, fewer_rows, max(problem.kept[-1].size, 1), along=True)
    return reduce_along.bind(
        cubes=layout.cubes, layout=layout, reduction=reduction, rows=fewer_rows, lines=lines, width=width
    )


@cj.kernel
def reduce_along(
    source: cj.Tensor,
    result: cj.Tensor,
    layout: Layout,
    reduction: cj.comptime[Reduction],
    rows: cj.comptime[int],
    lines: cj.comptime[int],
    width: cj.comptime[int],
) -> None:
    x, out, first, end = layout.views(source, result)
    for row in range(first, end, rows):
        group = [x.at(min(row + at, end - 1), 0) for at in range(rows)]
        scan = partial(_scan, reduction, group, lines, width)
        if reduction.finds_index:
            values, starts = _best_parts(reduction, scan, layout.length, rows, width)
            for at in range(min(end - row, rows)):
                out.store(
                    0, row + at, _find(reduction, x.at(row + at, 0), values[at], starts[at], layout.length, width)
                )
        else:
            if reduction.rounds:
                nothing = [reduction.start(width)[0]] * rows
                totals = fold_runs(reduction, layout.length, STEPS_A_RUN * lines * width, scan, nothing)
            else:
                totals = scan(0, layout.length)
            results = reduction.finish((fold_each(reduction.combine_values, totals),), layout.length)
            out.store(0, row, results, min(end - row, rows))


@cj.function
def _scan(reduction: Reduction, group: list[Matrix], lines: int, width: int, start: Any, stop: Any) -> list:
    """A line for each row, that combines its elements from `start` to `stop`."""
    combine, step = reduction.combine_values, lines * width
    totals = [[reduction.start(width)[0]] * lines] * len(group)
    whole = stop - (stop - start) % step
    for at in range(start, whole, step):
        totals = [
            [combine(total, _load(reduction, row, at + index * width, width)) for index, total in enumerate(of_row)]
            for row, of_row in zip(group, totals, strict=True)
        ]
    folded = [fold_pairwise(combine, of_row) for of_row in totals]
    for at in range(whole, stop, width):
        folded = list(map(combine, folded, [_load(reduction, row, at, width, stop - at) for row in group]))
    return folded


def _load(reduction: Reduction, row: Matrix, at: Any, width: int, available: Any = None) -> Any:
    return reduction.accumulator(row.load(0, at, width, available, reduction.identity))


@cj.function
def _best_parts(reduction: Reduction, scan: Callable, length: Any, rows: int, width: int) -> tuple[Any, cj.Array]:
    """Each row's extreme, and the start of the first part that has it. Only that part need be searched for it."""
    best, starts = reduction.start(width)[0], cj.local(cj.i64, rows)
    firsts = [cj.i64(0)] * rows
    part = round_up(length // _MOST_PARTS + 1, _FEWEST_LINES_A_PART * width)
    for start in range(0, length, part):
        found = fold_each(reduction.combine_values, scan(start, min(start + part, length)))
        firsts = [cj.select(reduction.beats(found[at], best[at]), start, first) for at, first in enumerate(firsts)]
        best = reduction.combine_values(best, found)
    for at, first in enumerate(firsts):
        starts[at] = first
    return best, starts


@cj.function
def _find(reduction: Reduction, row: Matrix, value: Any, start: Any, length: Any, width: int) -> Any:
    """The index of the first element, from `start` on, that is the value or NaN."""
    for at in range(start, length, width):
        line = _load(reduction, row, at, width, length - at)
        lane = cj.first_lane((line == value) | cj.isnan(line))
        if lane < width:
            return at + lane
    return 0  # another thread changed the input
