"""The copies around a CPU's register tiles: they convert types, and transpose in registers where they must."""

from collections.abc import Callable
from typing import Any

import cubejit as cj
from cubeops.parts.lanes import transpose
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import round_up

MAX_DEPTH = 1024  # shared arrays are sized for it, so that a block's depth need not be comptime
_ROWS_AHEAD = 6


@cj.function
def compact_rows(a: Matrix, rows: Any, steps: Any, count: int, line: cj.Type) -> list[Matrix]:
    """`count` rows in the accumulator's type, in place if they can be. Those past `rows` hold harmless numbers."""
    if a.transposed.has_dense_rows:
        pitch = round_up(count, line.width)
        copy = Matrix(cj.shared(line.scalar, MAX_DEPTH, pitch), 0, pitch, 1)
        _for_each_line(a.transposed, steps, rows, pitch, line, copy.store)
        return [copy.transposed.at(row, 0) for row in range(count)]
    if not a.has_dense_rows or a.data.type is not line.scalar:
        pitch = MAX_DEPTH + line.width
        copy = Matrix(cj.shared(line.scalar, count, pitch), 0, pitch, 1)
        _for_each_line(a, rows, steps, steps, line, copy.store)
        a = copy
    return [a.at(min(row, rows - 1), 0) for row in range(count)]


def pack(b: Matrix, steps: Any, columns: Any, panels: cj.Array, shape: tuple[Any, int], line: cj.Type) -> None:
    """Cuts b into row-major panels of that shape, one after another."""
    depth, span = shape

    def put(step: Any, column: Any, value: Any) -> None:
        panel = cj.i64(cj.u32(column) // span)  # unsigned, it divides faster
        panels.store((panel * (depth - 1) + step) * span + column, value)

    _for_each_line(b, steps, columns, round_up(columns, span), line, put)


def write(sums: Matrix, out: Matrix, rows: Any, columns: Any, line: cj.Type) -> None:
    if not out.has_dense_rows:
        sums, out, rows, columns = sums.transposed, out.transposed, columns, rows

    def put(row: Any, column: Any, value: Any) -> None:
        out.store(row, column, value, cj.select(row < rows, columns - column, 0))

    _for_each_line(sums, rows, columns, columns, line, put)


@cj.function
def _for_each_line(source: Matrix, rows: Any, columns: Any, padded: Any, line: cj.Type, put: Callable) -> None:
    """Calls put(row, column, line) for each line along the rows, up to `padded` columns.

    Padding holds harmless numbers. A source with dense columns is read in squares, which pads its rows too.
    """
    width = line.width
    if source.has_dense_rows or not source.transposed.has_dense_rows:
        for row in range(rows):
            for column in range(0, padded, width):
                source.prefetch(row + _ROWS_AHEAD, column)
                put(row, column, line(source.load(row, column, width, columns - column)))
    else:
        for column in range(0, padded, width):
            starts = [source.transposed.at(min(column + at, columns - 1), 0) for at in range(width)]
            for row in range(0, rows, width):
                square = transpose([line(start.load(0, row, width, rows - row)) for start in starts])
                for at, value in enumerate(square):
                    put(row + at, column, value)
