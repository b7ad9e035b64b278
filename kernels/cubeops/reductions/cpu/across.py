"""CPU reduction whose lines run across the outputs. It takes the rows a few at a time, into running results."""

import math
from typing import Any, NamedTuple

import cubefarm as cf
import cubejit as cj
from cubeops.parts import axes, host
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block
from cubeops.parts.plans import Plan
from cubeops.reductions.cpu.layout import GATHERED_WIDTH, Layout, Share, with_enough_outputs, with_wide_values
from cubeops.reductions.operations import STEPS_A_RUN, Reduction
from cubeops.reductions.problem import Problem

_RUNNING_BYTES = 128 << 10  # they stay in the second-level cache; fewer would cut the streams of long rows short
_MOST_SCATTERED_OUTPUTS = 256  # each takes a cache line, which the next cubes fill
_JOINED_COLUMNS = 1024
_LEAST_STEPS_A_PART = 64
_LINES, _BYTES_AHEAD = 4, 2048


class Tile(NamedTuple):
    """What is combined in registers."""

    depth: int
    lines: int
    width: int
    fetch: bool = False


def across(problem: Problem, threads: int, *, depth: int, fetch: bool) -> Plan:
    """Combines `depth` rows in registers before it touches the running results. `fetch` suits what no cache holds."""
    if problem.is_innermost and problem.length > STEPS_A_RUN:
        raise cf.Unsupported("the reduced axis has the closest elements, and NumPy adds those pairwise")
    problem = with_enough_outputs(with_wide_values(problem), 1 if problem.kept[-1].strides[0] == 1 else GATHERED_WIDTH)
    reduction, (*outer, (outputs, (stride, out_stride))) = problem.reduction, problem.kept
    width = host.line_width(reduction.input, *reduction.state_types)
    # Threads share the rows if there are enough, as each then reads long runs of memory.
    wanted = ceil_div(host.useful_threads(threads, problem.input_bytes), max(axes.count(outer), 1))
    parts = wanted if problem.length >= wanted * _LEAST_STEPS_A_PART else 1
    most = _most_outputs(reduction) if out_stride == 1 else _MOST_SCATTERED_OUTPUTS
    layout = Layout.of(problem, even_block(outputs, most, _LINES * width, wanted // parts), parts)
    # Narrow rows that lie close together are read as one, which fills the lines. Each costs a step at the end.
    joined, pitch = 1, abs(problem.stride)
    if stride == 1 and layout.blocks == 1 and 0 < pitch <= max(2 * outputs, width):
        most = min(math.isqrt(layout.span // (1 if pitch < width else depth)), _JOINED_COLUMNS // max(pitch, outputs))
        joined = 1 << max(most.bit_length() - 1, 0)
    return layout.plan(reduce_across, joined=joined, depth=depth, fetch=fetch, width=width)


def _most_outputs(reduction: Reduction) -> int:
    return _RUNNING_BYTES // sum(type.bytes for type in reduction.state_types)


@cj.cpu_kernel
def reduce_across(
    values: cj.Tensor,
    indices: cj.Tensor,
    source: cj.Tensor,
    result: cj.Tensor,
    layout: Layout,
    joined: int,
    depth: cj.comptime[int],
    fetch: cj.comptime[bool],
    width: cj.comptime[int],
) -> None:
    share, reduction = layout.share(values, indices, source, result), layout.reduction
    if layout.merges:
        share.merge(width)
        return
    running = [cj.shared(type, _most_outputs(reduction) + width) for type in reduction.state_types]
    x, outputs, length = share.x.at(share.start, share.first), share.end - share.first, share.stop - share.start
    rows = axes.split_index(length, joined)[0]
    # Joined rows lie in the running results as they do in memory, with any gaps between them.
    span = (joined - 1) * x.row_stride
    lead, dense = -min(span, 0), x._replace(column_stride=1)
    is_direct = (layout.parts == 1) & (joined == 1) & (share.out.column_stride == 1)
    if x.column_stride == 1:
        wide = Matrix(x.data, x.start - lead, x.row_stride * joined, 1)
        done = _accumulate(
            share, running, is_direct, wide, rows, outputs + abs(span), Tile(depth, _LINES, width, fetch)
        )
    else:
        done = _accumulate(share, running, is_direct, x, rows, outputs, Tile(2 * depth, 2, min(width, GATHERED_WIDTH)))
    for column in range(done, outputs, width):
        state, count = _kept(running, lead + column, width, joined, share.start), outputs - column
        for row in range(1, joined):
            other = _kept(running, lead + row * x.row_stride + column, width, joined, share.start + row)
            state = reduction.combine_unordered(state, other)
        for row in range(rows * joined, length):
            state = reduction.combine(state, reduction.state(dense.load(row, column, width, count), share.start + row))
        share.deliver(share.first + column, state, count)


@cj.function
def _accumulate(share: Share, running: list, is_direct: Any, x: Matrix, rows: Any, columns: Any, tile: Tile) -> Any:
    """Leaves each column's state in `running`. Returns how many columns went straight to the result instead."""
    reduction, out = share.layout.reduction, share.out.at(0, share.first)._replace(column_stride=1)
    depth, lines, width, fetch = tile
    whole, full, groups = columns - columns % (lines * width), rows // depth, max(ceil_div(rows, depth), 1)
    for group in range(groups):
        # A group's rows lie far apart and the next group continues each, so the hardware sees long streams.
        start, step, stop = (group, full, full * depth) if group < full else (full * depth, cj.i64(1), rows)
        for column in range(0, whole, lines * width):
            states = [reduction.start(width)] * lines
            if x.has_dense_rows and group < full:  # the prefetcher follows each instruction's addresses
                for at in cj.unroll(depth):
                    x.prefetch_run(start + at * step, column + _BYTES_AHEAD // x.data.type.bytes, fetch * lines * width)
                    states = _with_row(reduction, states, x, start + at * step, column)
            else:
                for row in range(start, stop, step):
                    states = _with_row(reduction, states, x, row, column)
            states = _with_kept(reduction, states, running, column) if group > 0 else states
            if is_direct and group == groups - 1:
                for at, state in enumerate(states):
                    out.store(0, column + at * width, reduction.finish(state, share.layout.length))
            else:
                _keep(states, running, column)
        for column in range(whole, columns, width):
            states = [reduction.start(width)]
            for row in range(start, stop, step):
                states = _with_row(reduction, states, x, row, column, columns - column)
            _keep(_with_kept(reduction, states, running, column) if group > 0 else states, running, column)
    return cj.select(is_direct, whole, 0)


def _with_row(reduction: Reduction, states: list, x: Matrix, row: Any, column: Any, available: Any = None) -> list:
    width = states[0][0].type.width
    lines = [reduction.load(x.at(row, 0), column + at * width, width, available) for at in range(len(states))]
    return [reduction.combine(state, reduction.state(line, row)) for state, line in zip(states, lines, strict=True)]


def _with_kept(reduction: Reduction, states: list, running: list, column: Any) -> list:
    width = states[0][0].type.width
    return [
        reduction.combine_unordered(_kept(running, column + at * width, width), new) for at, new in enumerate(states)
    ]


def _kept(running: list, column: Any, width: int, scale: Any = 1, first: Any = 0) -> tuple:
    """A state. Its index counts a cube's joined rows, so that of the input's row needs a `scale` and a `first`."""
    value, *indices = (part.load(column, width) for part in running)
    return value, *(index * index.type(scale) + index.type(first) for index in indices)


def _keep(states: list, running: list, column: Any) -> None:
    for at, state in enumerate(states):
        for part, value in zip(running, state, strict=True):
            part.store(column + at * value.type.width, value)
