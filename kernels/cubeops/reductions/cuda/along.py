"""GPU reductions of a dense axis: a team reads a row in aligned lines, and its ragged ends one element at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.parts import axes
from cubeops.parts.axes import Axis
from cubeops.parts.lanes import fold_pairwise
from cubeops.parts.matrix import Matrix
from cubeops.parts.plans import Plan
from cubeops.reductions.cuda.loads import LINE_BYTES
from cubeops.reductions.cuda.shares import Effort, Shares, plan_for
from cubeops.reductions.cuda.teams import Seat, offsets, reduce_slot
from cubeops.reductions.operations import Reduction
from cubeops.reductions.problem import Problem

CONFIGS: dict[str, Any] = {
    "space": {"units": (256, 128, 512, 1024), "loads": (4, 2, 8), "crowd": (4096, 1024)},
    "where": lambda units, loads: loads == 4 or (units, loads) in ((128, 2), (256, 8), (512, 8)),
}


def along(problem: Problem, gpu: cj.Gpu, *, bind: Callable = cj.Kernel.bind, **effort: int) -> Plan:
    if problem.stride != 1:
        raise cf.Unsupported("the reduced axis is not dense")
    bind = partial(bind, reduce_along, kept=axes.padded(problem.kept))
    lines = problem.length * problem.reduction.input.bytes // LINE_BYTES
    return plan_for(bind, problem, gpu, Effort(**effort), axes.count(problem.kept), lines)


@cj.kernel
def reduce_along(
    source: cj.Tensor,
    states: cj.Tensor,
    result: cj.Tensor,
    length: int,
    kept: tuple[Axis, ...],
    shares: Shares,
    reduction: cj.comptime[Reduction],
) -> None:
    seat = Seat.among(shares)
    row, output = offsets(kept, seat.slot)
    scan = partial(_scan, reduction, seat, Matrix(source, row, 0, 1), length)
    reduce_slot(reduction, seat, states, 1, scan, lambda state: result.store(output, reduction.finish(state, length)))


@cj.function
def _scan(reduction: Reduction, seat: Seat, row: Matrix, length: Any) -> tuple:
    width = LINE_BYTES // reduction.input.bytes
    head = min(row.to_alignment(width), length)
    lines, tail = divmod(length - head, width)
    ends = cj.i32(cj.select(seat.part == 0, head + tail, 0))
    load_end = partial(_load_end, reduction, row, head, lines * width, ends)
    end = load_end(seat.member)  # it is in flight beside the lines

    first, count = seat.part_of(lines)
    start = head + first * width
    load = seat.line_loader(reduction, row.at(0, start)._replace(row_stride=width), width)
    state_of = partial(_of_line, reduction, start)
    state = seat.fold(reduction.combine, reduction.start(), count, seat.shares.loads, load, state_of)
    at = seat.member
    while at < ends:
        state, at = reduction.combine_unordered(state, reduction.state(*end)), at + seat.team
        end = load_end(at)
    return state


def _load_end(reduction: Reduction, row: Matrix, head: Any, middle: Any, ends: Any, at: Any) -> tuple[Any, Any]:
    """One of the elements before and after the whole lines, with its index."""
    index = cj.select(at < head, at, at + middle)
    return row.load(0, index, 1, ends - at, reduction.identity), index


def _of_line(reduction: Reduction, start: Any, line: Any, step: Any) -> tuple:
    lanes = [reduction.state(value, lane) for lane, value in enumerate(reduction.accumulator(line))]
    value, *lane = fold_pairwise(reduction.combine, lanes)
    return reduction.state(value, start + cj.i64(step) * line.type.width + sum(lane))
