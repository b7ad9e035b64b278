"""A CPU's register tile: each element of a few rows of a multiplies a few lines of b."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.blocks import zeros
from cubeops.matmuls.cpu import sizes
from cubeops.matmuls.cpu.packing import Packing
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.matrix import CACHE_LINE_BYTES, Matrix
from cubeops.parts.operands import ceil_div, even_block

_MOST_ROWS = 12  # each needs a general register
_FEW_ROWS = 8
_SUMS_IN_FLIGHT = 8  # two multipliers, with a latency of four cycles
_DOTS_IN_FLIGHT = 12  # vdpbf16ps has a latency of six
_INTERLEAVING_REGISTERS = 5  # for four rows of bytes: two patterns, the flip, and the halves of a line
_STEPS_TO_HIDE_A_MISS = 64


class Patch(NamedTuple):
    """In a kernel: the operands of one tile, for some steps along k. Where they are packed, a step is a word."""

    a_rows: list[Matrix]
    b: Matrix
    sums: Matrix
    rows: Any
    columns: Any
    steps: Any
    is_first: Any
    biases: Matrix | None  # a column of what each row adds to its sums
    fetches_a: bool  # the rows of the next tile
    fetched_b: tuple[Any, int]  # the first column that it fetches for a later tile, and how many

    def from_column(self, column: Any) -> "Patch":
        b, sums = self.b.at(0, column), self.sums.at(0, column)
        return self._replace(b=b, sums=sums, columns=self.columns - column)


class Tile(NamedTuple):
    """The sums that stay in registers, and the smaller tiles for the edges. Each of those takes time to compile."""

    rows: int
    lines: int
    line: cj.Type
    short: int  # rows of the tile for the last rows
    narrow: tuple[int, ...]  # lines of the tiles that share the last columns, widest first
    has_corner: bool  # whether those come short too
    is_ragged: bool  # whether the last line of the widest tile may pass the edge too
    is_padded: bool  # whether b may be read past its edge
    packing: Packing

    @classmethod
    def fitting(cls, problem: Problem, lines: int, is_padded: bool) -> "Tile":
        m, n, type = max(problem.rough.m, 1), max(problem.rough.n, 1), problem.accumulator
        line, packing = type.line(host.line_width(type, at_most=n)), Packing.of(problem)
        spare = _INTERLEAVING_REGISTERS if packing.steps == 4 and not is_padded else 0
        most_sums, across = partial(packing.most_sums, spare=spare), ceil_div(n, line.width)
        lines = min(lines, across)
        if m <= _FEW_ROWS:  # they should fit in one tile, and so pass over b once
            fewest = 3 if most_sums(3) == host.accumulator_registers() else 2
            while lines > fewest and most_sums(lines) < m * lines:
                lines -= 1
        if sizes.is_exact(problem):
            lines = even_block(across, lines, 1)
            rows = even_block(m, min(most_sums(lines) // lines, _MOST_ROWS), 1)
            return cls(rows, lines, line, m % rows or rows, (across % lines or lines,), True, False, is_padded, packing)
        in_flight = _SUMS_IN_FLIGHT if packing.steps == 1 else _DOTS_IN_FLIGHT
        rows = min(most_sums(lines) // lines, _MOST_ROWS if lines > 1 else in_flight, m)
        short = rows - rows // 4 if rows == m else ceil_div(rows, 2)
        is_slim = across <= 2 * lines
        is_ragged = is_padded or is_slim
        narrow = tuple(each for each in ((3, 2, 1) if is_slim and lines == 4 else (8, 4, 2, 1)) if each < lines)
        return cls(rows, lines, line, short, narrow, is_slim and m <= 4 * rows, is_ragged, is_padded, packing)

    @property
    def words(self) -> cj.Type:
        """A line of the operands, as their copies hold it."""
        return self.packing.word.line(self.line.width)

    @property
    def columns(self) -> int:
        return self.lines * self.line.width

    @cj.function
    def update(self, patch: Patch) -> None:
        """Adds the patch's product to its sums."""
        width = self.line.width
        if patch.steps >= _STEPS_TO_HIDE_A_MISS:
            for row in range(self.rows):
                patch.sums.prefetch_run(row, 0, self.columns + 1, level=2)
        if patch.columns > self.columns - (width if self.is_ragged else 1):
            _add_product(patch, self)
        else:
            column = cj.i64(0)
            for lines in self.narrow:
                tile = self._replace(lines=lines, short=self.short if self.has_corner else self.rows, is_ragged=True)
                while patch.columns - column > tile.columns - width:
                    _add_product(patch.from_column(column), tile)
                    column += tile.columns


@cj.function
def add_in_turns(add_step: Callable, zero: list, steps: Any) -> tuple[list, Any]:
    """Few sums would each wait for their last step, so copies of them take turns. Also returns the steps done."""
    ways = min(1 << (_SUMS_IN_FLIGHT // (len(zero) * len(zero[0]))).bit_length() >> 1, 4)
    if ways < 2:
        return zero, 0
    shares, done = [zero] * ways, steps & -ways
    for step in range(0, done, ways):
        shares = [add_step(share, step + at) for at, share in enumerate(shares)]
    return [[sum(rest, one) for one, *rest in zip(*row, strict=True)] for row in zip(*shares, strict=True)], done


@cj.function
def _add_product(patch: Patch, tile: Tile) -> None:
    if tile.short < tile.rows and patch.rows <= tile.short:
        _add_to(patch, tile, _multiply(patch, tile, tile.short))
    else:
        _add_to(patch, tile, _multiply(patch, tile, tile.rows))


@cj.function
def _multiply(patch: Patch, tile: Tile, rows: int) -> list:
    totals, done = add_in_turns(partial(_add_step, patch, tile), zeros(tile.line, rows, tile.lines), patch.steps)
    if patch.fetches_a:
        run = CACHE_LINE_BYTES // tile.line.scalar.bytes
        for start in range(done, patch.steps, run):
            for row in patch.a_rows[:rows]:
                row.prefetch(tile.rows, start, level=2)
            totals = _add_steps(patch, tile, totals, start, min(start + run, patch.steps))
        return totals
    return _add_steps(patch, tile, totals, done, patch.steps)


@cj.function
def _add_steps(patch: Patch, tile: Tile, totals: list, start: Any, end: Any) -> list:
    for step in range(start, end):
        totals = _add_step(patch, tile, totals, step)
    return totals


def _add_step(patch: Patch, tile: Tile, totals: list, step: Any) -> list:
    patch.b.prefetch_run(step, *patch.fetched_b, level=2)
    places = _places(patch, tile, tile.is_ragged and not tile.is_padded)
    lines = (patch.b.load(step, at, tile.line.width, count) for at, count in places)
    return tile.packing.add_outer_product(totals, (row.load(0, step) for row in patch.a_rows[: len(totals)]), lines)


@cj.function
def _add_to(patch: Patch, tile: Tile, totals: list) -> None:
    sums, width, places = patch.sums, tile.line.width, _places(patch, tile, tile.is_ragged)
    for row, lines in enumerate(totals):
        if row and row >= patch.rows:
            break
        if patch.biases is not None:
            lines = [line + patch.biases.load(row, 0) for line in lines]
        if not patch.is_first:
            lines = [line + sums.load(row, at, width, count) for line, (at, count) in zip(lines, places, strict=True)]
        for line, (at, count) in zip(lines, places, strict=True):
            sums.store(row, at, line, count)


def _places(patch: Patch, tile: Tile, is_ragged: bool) -> list[tuple[int, Any]]:
    """Each line's column, and how many of its lanes count, or None for all."""
    *whole, last = range(0, tile.columns, tile.line.width)
    return [*((at, None) for at in whole), (last, patch.columns - last if is_ragged else None)]
