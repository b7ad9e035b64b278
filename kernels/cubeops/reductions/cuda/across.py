"""GPU reductions of any axis: a unit keeps a line of outputs, and its neighbours keep the next ones."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.parts import axes
from cubeops.parts.axes import Axis
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan
from cubeops.reductions.cuda.loads import LINE_BYTES
from cubeops.reductions.cuda.shares import Effort, Shares, plan_for
from cubeops.reductions.cuda.teams import Seat, offsets, reduce_slot
from cubeops.reductions.operations import Reduction
from cubeops.reductions.problem import Problem

CONFIGS: dict[str, Any] = {
    "space": {"units": (256, 128, 512), "loads": (4, 8), "crowd": (4096, 1024), "side_by_side": (8, 2, 32)},
    "where": lambda units, loads: loads == 4 or units >= 256,
}
_MOST_LANES, _MOST_STATE_BYTES = 8, 32  # registers hold a line of states, besides the loads
_MOST_ELEMENTS_IN_FLIGHT = 16  # each takes a register, and two for its address


class Layout(NamedTuple):
    stride: int  # of the reduced axis
    outer: tuple[Axis, ...]
    inner: Axis  # the kept axis with the closest elements
    lines: int  # that it takes
    has_whole_lines: bool  # so that they are aligned if the array is


def across(problem: Problem, gpu: cj.Gpu, *, side_by_side: int, bind: Callable = cj.Kernel.bind, **effort: int) -> Plan:
    reduction, outer, inner = problem.reduction, axes.merged(problem.kept[:-1], 2), problem.kept[-1]
    width = min(LINE_BYTES // reduction.input.bytes, _MOST_STATE_BYTES // reduction.accumulator.bytes, _MOST_LANES)
    jumps = inner.size, problem.stride, *(axis.strides[0] for axis in outer)
    has_whole_lines = inner.strides[0] == 1 and not any(jump % width for jump in jumps)
    layout = Layout(problem.stride, axes.padded(outer), inner, ceil_div(inner.size, width), has_whole_lines)
    bind, slots = partial(bind, reduce_across, layout=layout, width=width), axes.count(outer) * layout.lines
    side_by_side = 0 if problem.is_innermost else side_by_side  # then a team's own loads are the closest
    return plan_for(bind, problem, gpu, Effort(**effort), slots, problem.length, width, side_by_side)


@cj.kernel
def reduce_across(
    source: cj.Tensor,
    states: cj.Tensor,
    result: cj.Tensor,
    length: int,
    layout: Layout,
    shares: Shares,
    reduction: cj.comptime[Reduction],
    width: cj.comptime[int],
) -> None:
    seat = Seat.among(shares)
    outer, line = axes.split_index(seat.slot, layout.lines)
    start_in, start_out = offsets(layout.outer, outer)
    is_wide = layout.has_whole_lines & (source.address() % (width * source.type.bytes) == 0)
    columns = _Columns(layout, line, width, is_wide)
    scan = partial(_scan, reduction, seat, columns, Matrix(source, start_in, layout.stride, 1), length)
    write = partial(_write, columns, result.pointer(start_out))
    reduce_slot(reduction, seat, states, width, scan, lambda state: write(reduction.finish(state, length)))


class _Columns(NamedTuple):
    """A unit's outputs on the inner axis."""

    layout: Layout
    line: Any
    width: int
    is_wide: Any  # then they are neighbours, and loaded at once

    @property
    def apart(self) -> list[Any]:
        """Else they lie far apart, so that each load of a plane is still of neighbours."""
        return [self.line + lane * self.layout.lines for lane in range(self.width)]


@cj.function
def _scan(reduction: Reduction, seat: Seat, columns: _Columns, rows: Matrix, length: Any) -> tuple:
    (first, count), (size, (stride, _)), width = seat.part_of(length), columns.layout.inner, columns.width
    fold = partial(seat.fold, reduction.combine, reduction.start(width), count)
    state_of, loads = partial(_of_row, reduction, first), seat.shares.loads
    if columns.is_wide:
        return fold(loads, seat.line_loader(reduction, rows.at(first, columns.line * width), width), state_of)
    starts = [rows.at(first, min(column, size - 1) * stride) for column in columns.apart]
    return fold(min(loads, _MOST_ELEMENTS_IN_FLIGHT // width), partial(_gather, reduction, starts), state_of)


def _of_row(reduction: Reduction, first: Any, values: Any, step: Any) -> tuple:
    return reduction.state(values, first + step)


@cj.function
def _gather(reduction: Reduction, starts: list[Matrix], row: Any, exists: Any) -> Any:
    values = [reduction.input(reduction.identity)] * len(starts)
    if exists:
        values = [start.load(row, 0) for start in starts]
    return cj.line(map(reduction.accumulator, values))


@cj.function
def _write(columns: _Columns, outputs: cj.Pointer, values: Any) -> None:
    (size, (_, stride)), first = columns.layout.inner, columns.line * columns.width
    if columns.is_wide & (stride == 1):
        (outputs + first).store(values)
    else:
        for lane, apart in enumerate(columns.apart):
            column = cj.select(columns.is_wide, first + lane, apart)
            (outputs + column * stride).store(values[lane], size - column)
