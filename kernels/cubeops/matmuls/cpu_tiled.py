"""Register-tiled matmul for a CPU: each element of a tile of a multiplies a few lines of b."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Grid, add_outer_product, zeros
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.lanes import transpose
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import even_block, round_up

# Shared arrays are sized for these, so that block sizes need not be comptime. Pages never used cost nothing.
MAX_DEPTH, MAX_PACKED_BYTES = 1024, 1 << 20
MAX_STAGED_ROWS, MAX_STAGED_COLUMNS = 256, 384
_MAX_TILE_ROWS = 12  # each needs a general register
_STEPS_TO_HIDE_A_MISS, _ROWS_AHEAD = 64, 6


class Tile(NamedTuple):
    """The sums that stay in registers."""

    rows: int
    lines: int
    width: int

    @classmethod
    def fitting(cls, problem: Problem, lines: int) -> "Tile":
        """It shrinks only to powers of two, so that calls with one key share a binary."""
        width = host.line_width(problem.accumulator)
        lines = max(1, min(lines, cf.anchor(problem.n) // width))
        rows = min(host.accumulator_registers() // lines, _MAX_TILE_ROWS)
        if cf.anchor(problem.m) <= 32:  # a part-filled tile would be much of the work
            rows = math.gcd(1 << rows.bit_length() - 1, cf.anchor(problem.m))
        return cls(rows, lines, width)

    @property
    def columns(self) -> int:
        return self.lines * self.width


def packed(problem: Problem, threads: int, *, lines: int, depth: int, columns: int) -> cj.Launch:
    """Copies each depth x columns block of b into the order in which the tiles read it. Takes any problem."""
    most_columns = MAX_PACKED_BYTES // problem.accumulator.bytes // round_up(depth, 16)
    return _launch(problem, threads, Tile.fitting(problem, lines), depth, min(columns, most_columns), packs=True)


def streamed(problem: Problem, threads: int, *, lines: int, depth: int, columns: int) -> cj.Launch:
    """Reads b where it is, `depth` rows side by side: with few rows of a, a copy costs more than it saves."""
    if problem.b.order != "rows":
        raise cf.Unsupported("streaming needs the rows of b to be dense")
    return _launch(problem, threads, Tile.fitting(problem, lines), depth, columns, packs=False)


def _launch(problem: Problem, threads: int, tile: Tile, depth: int, columns: int, packs: bool) -> cj.Launch:
    most = max(problem.m, 1), columns
    if _stages_result(problem):
        most = MAX_STAGED_ROWS, min(columns, MAX_STAGED_COLUMNS)
    grid = Grid.for_threads(problem, threads, (tile.rows, tile.columns), most)
    depth = even_block(problem.k, min(depth, MAX_DEPTH), tile.width if packs else 1)
    # One row has no time to spare for prefetches, and a narrow b is all fetched by its first tile.
    fetch = not packs and tile.rows > 1 and cf.anchor(problem.n) > 2 * tile.columns
    return tiled_matmul.bind(
        cubes=grid.cubes(problem), problem=problem, grid=grid, depth=depth, tile=tile, packs=packs, fetch=fetch
    )


def _stages_result(problem: Problem) -> bool:
    """Whether the sums build up in a shared array, as the result cannot hold them or has no dense rows."""
    return problem.types[2] is not problem.accumulator or problem.out.order != "rows"


@cj.kernel
def tiled_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    problem: Problem,
    grid: Grid,
    depth: int,
    tile: cj.comptime[Tile],
    packs: cj.comptime[bool],
    fetch: cj.comptime[bool],
) -> None:
    a, b, out, rows, columns = grid.block(problem, first, second, result)
    line = problem.accumulator.line(tile.width)
    sums = out
    if _stages_result(problem):
        pitch = MAX_STAGED_COLUMNS + tile.width
        sums = Matrix(cj.shared(line.scalar, MAX_STAGED_ROWS, pitch), 0, pitch, 1)
    if packs:
        panels = cj.shared(line.scalar, MAX_PACKED_BYTES // line.scalar.bytes)

    # A few rows do little work for each load of b, so a short first tile makes those loads aligned.
    shift = 0
    if not packs and tile.rows <= 4:
        shift = cj.select(columns < 8 * tile.columns, 0, -b.to_alignment(tile.width) % tile.width)

    for start in range(0, max(problem.k, 1), depth):
        steps = min(problem.k - start, depth)
        if packs:
            _pack(b.at(start, 0), steps, columns, panels, depth, tile, line)
        for row in range(0, rows, tile.rows):
            a_rows = _rows_of_tile(a.at(row, start), min(rows - row, tile.rows), steps, tile, line)
            for edge in range(-shift, columns, tile.columns):
                column = max(edge, 0)
                count = min(edge + tile.columns, columns) - column
                if steps >= _STEPS_TO_HIDE_A_MISS:
                    for index in range(tile.rows):
                        for at in cj.unroll(0, tile.columns + 1, tile.width):
                            sums.prefetch(row + index, column + at, level=2)
                if packs:
                    totals = _multiply(a_rows, Matrix(panels, column * depth, tile.columns, 1), steps, None, tile, line)
                elif count == tile.columns:
                    totals = _multiply(a_rows, b.at(start, column), steps, None, tile, line, fetch)
                else:
                    totals = _multiply(a_rows, b.at(start, column), steps, count, tile, line)
                _add_to(sums.at(row, column), totals, rows - row, count, start == 0)

    if sums is not out:
        _write(sums, out, rows, columns, line)


@cj.function
def _multiply(
    a_rows: list, b: Matrix, steps: Any, columns: Any, tile: Tile, line: cj.Type, fetch: bool = False
) -> list:
    """`columns` is None for a whole tile. With `fetch`, it asks for the columns of a later tile as it goes."""
    totals = zeros(line, tile.rows, tile.lines)
    starts = cj.unroll(0, tile.columns, tile.width)
    for step in range(steps):
        lines = [line(b.load(step, at, tile.width, None if columns is None else columns - at)) for at in starts]
        totals = add_outer_product(totals, (row.load(0, step) for row in a_rows), lines)
        for at in starts if fetch else ():
            b.prefetch(step, at + 2 * tile.columns, level=2)
    return totals


@cj.function
def _add_to(sums: Matrix, totals: list, rows: Any, columns: Any, is_first: Any) -> None:
    width = totals[0][0].type.width
    for row, lines in enumerate(totals):
        if row and row >= rows:
            break
        if not is_first:
            lines = [line + sums.load(row, at * width, width, columns - at * width) for at, line in enumerate(lines)]
        for at, line in enumerate(lines):
            sums.store(row, at * width, line, columns - at * width)


@cj.function
def _rows_of_tile(a: Matrix, rows: Any, steps: Any, tile: Tile, line: cj.Type) -> list[Matrix]:
    """Compact rows in the accumulator's type. Those past the edge hold harmless numbers."""
    if a.transposed.has_dense_rows:
        pitch = round_up(tile.rows, tile.width)
        copy = Matrix(cj.shared(line.scalar, MAX_DEPTH, pitch), 0, pitch, 1)
        _for_each_line(a.transposed, steps, rows, pitch, line, copy.store)
        return [copy.transposed.at(row, 0) for row in range(tile.rows)]
    if not a.has_dense_rows or a.data.type is not line.scalar:
        pitch = MAX_DEPTH + tile.width
        copy = Matrix(cj.shared(line.scalar, tile.rows, pitch), 0, pitch, 1)
        _for_each_line(a, rows, steps, steps, line, copy.store)
        a = copy
    return [a.at(min(row, rows - 1), 0) for row in range(tile.rows)]


def _pack(b: Matrix, steps: Any, columns: Any, panels: cj.Array, depth: Any, tile: Tile, line: cj.Type) -> None:
    """A panel is a tile wide and `depth` deep, and row-major."""

    def put(step: Any, column: Any, value: Any) -> None:
        panel = cj.i64(cj.u32(column) // tile.columns)  # unsigned, it divides faster
        panels.store((panel * (depth - 1) + step) * tile.columns + column, value)

    _for_each_line(b, steps, columns, round_up(columns, tile.columns), line, put)


def _write(sums: Matrix, out: Matrix, rows: Any, columns: Any, line: cj.Type) -> None:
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
