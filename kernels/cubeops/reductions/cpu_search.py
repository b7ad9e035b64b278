"""Searches along rows on a CPU: for the first extreme, or for the first bool that decides a row."""

from collections.abc import Callable
from typing import Any

import cubejit as cj
from cubeops.parts.lanes import fold_each, fold_pairwise
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import round_up
from cubeops.reductions.operations import Reduction

_COUNTERS = {8: cj.u8, 16: cj.i16, 32: cj.i32, 64: cj.i64}
_LINES_A_STRETCH, _MOST_STRETCHES = 16, 12
_LINES_A_SKIP = 4
SHORT_ROW = 128  # the narrowest counter can number its elements


@cj.function
def best_stretches(reduction: Reduction, scan: Callable, length: Any, lines: int, width: int) -> tuple[Any, Any, Any]:
    """In a lane for each row, its extreme and the number of the first stretch that has it; then a stretch's length.

    Only that stretch need be searched for the index. scan(start, stop) gives a line for each row.
    """
    counter = _COUNTERS[reduction.accumulator.bits].line(width)
    stretch = round_up(length // _MOST_STRETCHES + 1, _LINES_A_STRETCH * lines * width)
    state, number = (reduction.start(width)[0], counter(0)), counter(0)
    for start in range(0, length, stretch):
        found = fold_each(reduction.combine_values, scan(start, min(start + stretch, length)))
        state, number = reduction.combine(state, (found, number)), number + 1
    return *state, stretch


@cj.function
def find(reduction: Reduction, row: Matrix, value: Any, start: Any, length: Any, width: int) -> Any:
    """The index of the first element, from `start` on, that is the row's extreme: that value, or NaN."""
    while start + _LINES_A_SKIP * width < length:
        lines = [reduction.load(row, start + at * width, width) for at in range(_LINES_A_SKIP)]
        if cj.first_lane(_matches(fold_pairwise(reduction.combine_values, lines), value)) < width:
            break
        start += _LINES_A_SKIP * width
    for at in range(start, length, width):
        lane = cj.first_lane(_matches(reduction.load(row, at, width, length - at), value))
        if lane < width:
            return at + lane
    return 0  # another thread changed the input


@cj.function
def find_in_short_rows(reduction: Reduction, group: list[Matrix], values: Any, length: Any, width: int) -> Any:
    """The same, for each row in its lane. Reading all of a short row costs less than a branch guessed wrong."""
    counter = _COUNTERS[reduction.accumulator.bits]
    lanes, places = cj.line(map(counter, range(width))), [counter.line(width)(SHORT_ROW)] * len(group)
    for at in range((length - 1) // width * width, -1, -width):
        lines = [reduction.load(row, at, width, length - at) for row in group]
        places = [
            cj.select(_matches(line, values[row]), lanes + counter(at), place)
            for row, (line, place) in enumerate(zip(lines, places, strict=True))
        ]
    return fold_each(cj.minimum, places)


def _matches(line: Any, value: Any) -> Any:
    return (line == value) | cj.isnan(line)


@cj.function
def first_decisive(reduction: Reduction, row: Matrix, length: Any, width: int) -> tuple:
    """The state of a row of bools, which the first that is not the identity decides."""
    identity, whole = reduction.identity, length - length % width
    for at in range(0, whole, width):
        lane = cj.first_lane(row.load(0, at, width) ^ bool(identity))
        if lane < width:
            return reduction.state(1 - identity, at + lane)
    lane = cj.first_lane(row.load(0, whole, width, length - whole, identity) ^ bool(identity))
    return reduction.state(cj.select(lane < width, 1 - identity, identity), cj.select(lane < width, whole + lane, 0))
