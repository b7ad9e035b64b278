"""Searches along rows on a CPU: for the first extreme, or for the first bool that decides a row."""

import math
import operator
from collections.abc import Callable
from typing import Any

import cubejit as cj
from cubeops.parts.lanes import fold_pairwise
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, round_up
from cubeops.reductions.cpu.layout import fold_rows
from cubeops.reductions.operations import Reduction

_COUNTERS = {8: cj.u8, 16: cj.u16, 32: cj.i32, 64: cj.i64}  # as wide as the values, so that one mask selects both
_LINES_A_SKIP = 8


def countable(reduction: Reduction) -> int:
    return int(_COUNTERS[reduction.accumulator.bits].highest) + 1


def stretch_for(reduction: Reduction, length: int, rows: int, step: int) -> int:
    """A length that balances their number against reading one again. Counters number them, and in a group places."""
    balanced, most = math.isqrt(length * step) + 1, countable(reduction)
    return round_up(min(balanced, most) if rows > 1 else max(4 * balanced, ceil_div(length, most)), step)


@cj.function
def first_extremes(
    reduction: Reduction, group: list[Matrix], scan: Callable, length: Any, stretch: Any, width: int
) -> tuple:
    """In a lane for each row, its extreme and the index of the first. scan(start, stop) gives a line for each row.

    Only the first stretch that has the extreme is read again; with no `stretch`, the whole row.
    """
    index = reduction.index_type
    if stretch is None:
        best, starts, size = fold_rows(reduction.combine_values, scan(0, length)), index.line(len(group))(0), length
    else:
        best, numbers = _best_stretches(reduction, scan, len(group), length, stretch, width)
        size = min(stretch, length)
        starts = cj.minimum(index(numbers) * index(stretch), index(length - size))
    stretches = [row.at(0, cj.i64(start)) for row, start in zip(group, starts, strict=True)]
    found = starts + _first_places(reduction, stretches, size, width, lambda row, line: line == best[row])
    if best.type.is_float and cj.first_lane(cj.isnan(best)) < len(group):
        nans = _first_places(reduction, group, length, width, lambda row, line: cj.isnan(line))
        found = cj.select(cj.isnan(best), nans, found)
    return best, found


@cj.function
def _best_stretches(reduction: Reduction, scan: Callable, rows: int, length: Any, stretch: Any, width: int) -> tuple:
    """Each row's extreme, and the number of the first stretch that has it. That of a NaN is any stretch's."""
    beats = operator.gt if reduction.op.endswith("max") else operator.lt
    counter = _COUNTERS[reduction.accumulator.bits].line(width)
    tops, numbers, number = [reduction.start(width)[0]] * rows, [counter(0)] * rows, counter(0)
    for start in range(0, length, stretch):
        found = scan(start, min(start + stretch, length))
        numbers = [cj.select(beats(found[row], tops[row]), number, numbers[row]) for row in range(rows)]
        tops, number = list(map(reduction.combine_values, tops, found)), number + 1
    best = fold_rows(reduction.combine_values, tops)
    numbers = [cj.select(tops[row] == best[row], numbers[row], number - 1) for row in range(rows)]
    return best, fold_rows(cj.minimum, numbers)


@cj.function
def _first_places(reduction: Reduction, group: list[Matrix], size: Any, width: int, is_wanted: Callable) -> Any:
    """In a lane for each row. Several are read to their ends, which costs less than a branch guessed wrong for each."""
    if len(group) == 1:
        return reduction.index_type(
            min(_find(reduction, group[0], size, width, lambda line: is_wanted(0, line)), size - 1)
        )
    counter, last = _COUNTERS[reduction.accumulator.bits], (size - 1) // width * width
    lanes, places = cj.line(map(counter, range(width))), [counter(size - 1)] * len(group)
    places = _marked(
        [reduction.load(row, last, width, size - last) for row in group], is_wanted, lanes + counter(last), places
    )
    for at in range(last - width, -1, -width):
        places = _marked([reduction.load(row, at, width) for row in group], is_wanted, lanes + counter(at), places)
    return reduction.index_type(fold_rows(cj.minimum, places))


def _marked(lines: list, is_wanted: Callable, mark: Any, others: list) -> list:
    return [cj.select(is_wanted(row, line), mark, others[row]) for row, line in enumerate(lines)]


@cj.function
def _find(reduction: Reduction, row: Matrix, size: Any, width: int, is_wanted: Callable) -> Any:
    """The index of the first such element, which must be an extreme; or else `size` or more."""
    start = cj.i64(0)
    for lines in _LINES_A_SKIP, 1:
        while start + lines * width <= size:
            loaded = [reduction.load(row, start + at * width, width) for at in range(lines)]
            if cj.first_lane(is_wanted(fold_pairwise(reduction.combine_values, loaded))) < width:
                break
            start += lines * width
    return start + cj.first_lane(is_wanted(reduction.load(row, start, width, size - start)))


@cj.function
def first_decisive(reduction: Reduction, row: Matrix, length: Any, width: int) -> tuple:
    """The state of a row of bools, which the first that is not the identity decides."""
    is_decisive = operator.eq if reduction.identity else operator.ne
    as_bytes, row = reduction._replace(input=cj.u8), row._replace(data=row.data.view(cj.u8))
    index = cj.first_lane(is_decisive(as_bytes.load(row, 0, width, length), 0))  # often the first line decides
    if index == width and length > width:
        index = _find(as_bytes, row, length, width, lambda line: is_decisive(line, 0))
    return reduction.state((index < length) ^ bool(reduction.identity), cj.select(index < length, index, 0))
