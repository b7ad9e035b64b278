"""The copies around a CPU's register tiles: they convert types, and transpose in registers where they must."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cubejit as cj
from cubeops.parts.lanes import transpose
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import round_up

MAX_DEPTH = 1024  # shared arrays are sized for it, so that a block's depth need not be comptime
_ROWS_AHEAD = 6
FEW_ROWS = 4  # are quicker to gather than to cut from squares


@cj.function
def compact_rows(a: Matrix, rows: Any, steps: Any, count: int, line: cj.Type) -> list[Matrix]:
    """A copy of `count` rows in the accumulator's type. Those past `rows` hold harmless numbers."""
    if a.has_dense_rows:
        pitch = MAX_DEPTH + line.width
        copy = Matrix(cj.shared(line.scalar, count, pitch), 0, pitch, 1)
        _for_each_line(a, rows, steps, steps, line, partial(_put_whole, copy))
        return [copy.at(min(row, rows - 1), 0) for row in range(count)]
    line = line.scalar.line(min(line.width, 1 << (count - 1).bit_length()))
    pitch = round_up(count, line.width)
    copy = Matrix(cj.shared(line.scalar, MAX_DEPTH, pitch), 0, pitch, 1)
    _for_each_line(a.transposed, steps, rows, pitch, line, partial(_put_whole, copy))
    return [copy.transposed.at(row, 0) for row in range(count)]


def _put_whole(copy: Matrix, row: Any, column: Any, value: Any, count: Any) -> None:
    copy.store(row, column, value)


def pack(
    b: Matrix, steps: Any, columns: Any, panels: cj.Array, shape: tuple[Any, int], line: cj.Type, is_thin: bool
) -> None:
    """Cuts b into row-major panels of that shape, one after another."""
    depth, span = shape

    def put(step: Any, column: Any, value: Any, count: Any) -> None:
        panel = cj.i64(cj.u32(column) // span)  # unsigned, it divides faster
        panels.store((panel * (depth - 1) + step) * span + column, value)

    _for_each_line(b, steps, columns, columns, line, put, is_thin)


def write(source: Matrix, out: Matrix, rows: Any, columns: Any, line: cj.Type, is_thin: bool = False) -> None:
    """Copies just so many rows and columns."""
    if not out.has_dense_rows:
        return write(source.transposed, out.transposed, columns, rows, line)
    _for_each_line(source, rows, columns, columns, line, out.store, is_thin)


@cj.function
def _for_each_line(
    source: Matrix, rows: Any, columns: Any, padded: Any, line: cj.Type, put: Callable, is_thin: bool = False
) -> None:
    """Calls put(row, column, line, count) for each line along the rows, up to `padded` columns.

    `count` lanes of the line are inside the source, or all if it is None.
    Padding holds harmless numbers. A source with closer rows than columns is read in squares, which pads its rows too.
    """
    width, down = line.width, source.transposed
    if is_thin and not source.has_dense_rows:
        for column in range(0, padded, width):
            for row in range(rows):
                put(row, column, line(source.load(row, column, width, columns - column)), columns - column)
    elif source.has_dense_rows or (not down.has_dense_rows and abs(source.column_stride) <= abs(source.row_stride)):
        whole = columns - columns % width if source.has_dense_rows else 0  # a mask costs more than a narrow line's copy
        for row in range(rows):
            if source.has_dense_rows:
                for column in range(0, whole, width):
                    source.prefetch(row + _ROWS_AHEAD, column)
                    put(row, column, line(source.load(row, column, width)), None)
            for column in range(whole, padded, width):
                source.prefetch(row + _ROWS_AHEAD, column)
                put(row, column, line(source.load(row, column, width, columns - column)), columns - column)
    else:
        for column in range(0, padded, width):
            for row in range(0, rows, width):
                square = _square(down.at(column, row), columns - column, rows - row, line)
                for at, value in enumerate(transpose(square)):
                    put(row + at, column, value, cj.select(row + at < rows, columns - column, 0))


@cj.function
def _square(source: Matrix, rows: Any, columns: Any, line: cj.Type) -> list:
    width = line.width
    if source.has_dense_rows:
        if columns >= width:  # as most are
            return [line(source.load(min(row, rows - 1), 0, width)) for row in range(width)]
        return [line(source.load(min(row, rows - 1), 0, width, columns)) for row in range(width)]
    gathered = cj.local(line.scalar, width * width)  # unrolled, so many loads would be slow to compile
    for row in range(width):
        gathered.store(row * width, line(source.load(min(row, rows - 1), 0, width, columns)))
    return [gathered.load(row * width, width) for row in range(width)]
