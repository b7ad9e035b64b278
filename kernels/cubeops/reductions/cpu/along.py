"""CPU reduction whose lines run along the reduced axis. It works on a few rows at once, and folds their lanes last."""

from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.parts import axes, host
from cubeops.parts.lanes import fold_pairwise
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block
from cubeops.parts.plans import Plan
from cubeops.reductions.cpu import search
from cubeops.reductions.cpu.layout import (
    GATHERED_WIDTH,
    Layout,
    fold_rows,
    suits_along,
    with_enough_outputs,
    with_wide_values,
)
from cubeops.reductions.operations import STEPS_A_RUN, Reduction, fold_runs
from cubeops.reductions.problem import Problem

_ACCUMULATORS = 8
_BYTES_AHEAD = 4096  # in memory; a cache answers sooner
_SPREAD_ROW_BYTES = 512  # from here on, storing each result alone costs little
_ANY_LENGTH = 4096  # the key tells no longer rows apart
_ROWS_TO_SHARE_EVENLY = 4  # for each thread


def along(problem: Problem, threads: int, *, rows: int, fetch: int) -> Plan:
    """`fetch` is the level of the cache to prefetch into, if any."""
    problem = problem if problem.stride == 1 else with_wide_values(problem)
    reduction, (length, count) = problem.reduction, problem.rough
    if not suits_along(problem):
        raise cf.Unsupported("another axis has closer elements than the reduced one")
    width = host.line_width(reduction.input, reduction.accumulator, at_most=length)
    if problem.stride != 1:
        width, rows, fetch = min(width, GATHERED_WIDTH), 1, 0
    # A short row is one run of a sum, or one stretch of a search.
    is_short = length <= min(STEPS_A_RUN * width * len(reduction.state_types), search.countable(reduction))
    has_narrow_counters = reduction.finds_index and reduction.index_type.bits > reduction.accumulator.bits
    may_be_uncountable = has_narrow_counters and length >= _ANY_LENGTH
    rows = 1 if reduction.stops_early or may_be_uncountable else max(1, min(rows, width, count))
    accumulators = 2 if problem.stride != 1 else _ACCUMULATORS // len(reduction.state_types)
    lines = max(1, min(accumulators // rows, length // width))

    problem = with_enough_outputs(problem, rows)
    *outer, (outputs, _) = problem.kept
    threads = host.useful_threads(threads, problem.input_bytes)
    splits = axes.count(problem.kept) < _ROWS_TO_SHARE_EVENLY * threads and not (is_short or reduction.stops_early)
    parts = host.useful_threads(threads, problem.input_bytes // 2) if splits else 1  # they cost a second launch
    blocks = 1 if parts > 1 else ceil_div(threads, max(axes.count(outer), 1))
    layout = Layout.of(problem, even_block(outputs, outputs + rows, rows, blocks), parts)
    stretch = search.stretch_for(reduction, layout.span, rows, lines * width)
    is_large = problem.input_bytes > host.UNCACHED_BYTES
    ahead = (_BYTES_AHEAD if is_large else _BYTES_AHEAD // 4) // reduction.input.bytes
    spreads = layout.parts == 1 and (is_large or problem.length * reduction.input.bytes >= _SPREAD_ROW_BYTES)
    stride = problem.stride if problem.stride in (0, 1) else None
    comptime = {"rows": rows, "lines": lines, "width": width, "stride": stride, "is_short": is_short, "fetch": fetch}
    return layout.plan(reduce_along, stretch=stretch, ahead=ahead, spreads=spreads, **comptime)


@cj.cpu_kernel
def reduce_along(
    values: cj.Tensor,
    indices: cj.Tensor,
    source: cj.Tensor,
    result: cj.Tensor,
    layout: Layout,
    stretch: int,
    ahead: int,
    spreads: bool,
    rows: cj.comptime[int],
    lines: cj.comptime[int],
    width: cj.comptime[int],
    stride: cj.comptime[int | None],
    is_short: cj.comptime[bool],
    fetch: cj.comptime[int],
) -> None:
    share, reduction = layout.share(values, indices, source, result), layout.reduction
    if layout.merges:
        share.merge(1)
        return
    x = (share.x if stride is None else share.x._replace(row_stride=stride)).at(share.start, 0).transposed
    length = share.stop - share.start
    full = (share.end - share.first) // rows
    for number in range(ceil_div(share.end - share.first, rows)):
        # Spread out, a group's rows lie far apart and the next group continues each, so the hardware sees long streams.
        place, step = (number, full) if spreads and number < full else (number * rows, cj.i64(1))
        row = share.first + place
        count = rows if number < full else share.end - row
        group = [x.at(row + min(at, count - 1) * step, 0) for at in range(rows)]
        scan = partial(_scan, reduction, group, lines, width, fetch, ahead)
        if reduction.stops_early:
            state = search.first_decisive(reduction, group[0], length, width)
        elif reduction.finds_index:
            found = search.first_extremes(reduction, group, scan, length, None if is_short else stretch, width)
            state = reduction.state(found[0], found[1] + reduction.index_type(share.start))
        else:
            run, nothing = STEPS_A_RUN * lines * width, [reduction.start(width)[0]] * rows
            is_pairwise = reduction.rounds and not is_short
            totals = fold_runs(reduction, length, run, scan, nothing) if is_pairwise else scan(0, length)
            state = (fold_rows(reduction.combine_values, totals),)
        share.deliver(row, state, count, step)


@cj.function
def _scan(
    reduction: Reduction, group: list[Matrix], lines: int, width: int, fetch: int, ahead: Any, start: Any, stop: Any
) -> list:
    """A line for each row, that combines its elements from `start` to `stop`."""
    combine, step = reduction.combine_values, lines * width
    totals = [[reduction.start(width)[0]] * lines] * len(group)
    whole = stop - (stop - start) % step
    for at in range(start, whole, step):
        if fetch:
            for row in group:
                row.prefetch_run(0, at + ahead, step, fetch)
        totals = [
            [combine(total, reduction.load(row, at + index * width, width)) for index, total in enumerate(of_row)]
            for row, of_row in zip(group, totals, strict=True)
        ]
    folded = [fold_pairwise(combine, of_row) for of_row in totals]
    for at in range(whole, stop, width):
        if fetch:
            for row in group:
                row.prefetch(0, at + ahead, fetch)
        folded = list(map(combine, folded, [reduction.load(row, at, width, stop - at) for row in group]))
    return folded
