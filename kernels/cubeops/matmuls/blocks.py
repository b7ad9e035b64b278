"""What every matmul family does: cut the result into blocks, one a cube, and add up outer products."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.problem import Problem
from cubeops.parts import axes, host
from cubeops.parts.axes import Axis
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block, round_up

_MULTIPLIES_A_BYTE = 2  # what a core does in the time that it takes to read one
_STEPS_ALIGNMENT = 16
_RUNS_A_THREAD = 16
_BUSY_SHARE = 0.85  # of the threads' time, below which blocks are cut finer
_READING_A, _READING_B = 8, 16  # cost a block as much as so many more columns, and rows


class Block(NamedTuple):
    """In a kernel: the part of the product that one cube computes."""

    a: Matrix
    b: Matrix
    out: Matrix
    rows: Any
    columns: Any
    steps: Any  # along k

    def later(self, batches: Any, axis: Axis) -> "Block":
        """The same block, so many batches further along that axis."""
        views = zip((self.a, self.b, self.out), axis.strides, strict=True)
        a, b, out = (view._replace(start=view.start + batches * stride) for view, stride in views)
        return self._replace(a=a, b=b, out=out)


class Grid(NamedTuple):
    rows: int  # of a block
    columns: int
    steps: int
    down: int  # blocks
    across: int
    run: int = 1  # of batches that a cube takes in turn

    @classmethod
    def of(cls, problem: Problem, rows: int, columns: int) -> "Grid":
        steps = round_up(ceil_div(problem.k, problem.parts), _STEPS_ALIGNMENT)
        return cls(rows, columns, steps, ceil_div(problem.m, rows), ceil_div(problem.n, columns))

    @classmethod
    def for_threads(cls, problem: Problem, threads: int, tile: tuple[int, int], most: tuple[int, int]) -> "Grid":
        """Blocks of whole tiles, up to `most` in size, and enough of them to keep the threads equally busy."""
        threads, copies = useful_threads(problem, threads), axes.count(problem.batches) * problem.parts
        cuts = next(each for each in count(1) if each * copies >= _BUSY_SHARE * round_up(each * copies, threads))

        def cut(down: int) -> Grid:
            rows = even_block(problem.m, most[0], tile[0], down)
            return cls.of(problem, rows, even_block(problem.n, most[1], tile[1], cuts // down))

        def duration(grid: Grid) -> int:
            return ceil_div(grid.cubes(problem), threads) * (grid.rows + _READING_B) * (grid.columns + _READING_A)

        grid = min((cut(down) for down in range(1, cuts + 1) if not cuts % down), key=duration)
        if grid.cubes(problem) == problem.batches[0].size == copies:  # one axis of batches, each a whole block
            return grid._replace(run=ceil_div(copies, _RUNS_A_THREAD * threads) or 1)
        return grid

    def cubes(self, problem: Problem) -> int:
        return ceil_div(axes.count(problem.batches), self.run) * problem.parts * self.down * self.across

    def corner(self, problem: Problem) -> tuple[Any, Any, Any, Any]:
        """In a kernel: this cube's batch, its part of k, and its first row and column."""
        rest, across = axes.split_index(cj.CUBE_POS, self.across)
        rest, down = axes.split_index(rest, self.down)
        batch, part = axes.split_index(rest, problem.parts)
        return batch * self.run, part, down * self.rows, across * self.columns

    def block(self, problem: Problem, first: cj.Array, second: cj.Array, result: cj.Array) -> Block:
        """In a kernel: this cube's block."""
        batch, part, row, column = self.corner(problem)
        step = part * self.steps
        a, b, out = problem.views(first, second, result, batch)
        out = out._replace(start=out.start + part * problem.result_size)
        rows, columns = cj.minimum(problem.m - row, self.rows), cj.minimum(problem.n - column, self.columns)
        steps = cj.maximum(cj.minimum(problem.k - step, self.steps), 0)
        return Block(a.at(row, step), b.at(step, column), out.at(row, column), rows, columns, steps)

    @cj.function
    def for_each_block(
        self, problem: Problem, first: cj.Array, second: cj.Array, result: cj.Array, work: Callable
    ) -> None:
        """In a kernel: calls `work` with this cube's block of each of its batches. What they share is found once."""
        block, axis = self.block(problem, first, second, result), problem.batches[0]
        for batch in range(cj.select(self.run > 1, min(axis.size - self.corner(problem)[0], self.run), 1)):
            work(block.later(batch, axis))


def useful_threads(problem: Problem, threads: int) -> int:
    m, n, k = problem.m, problem.n, problem.k
    work = m * n * k // _MULTIPLIES_A_BYTE + (m + n) * k * problem.accumulator.bytes
    return host.useful_threads(threads, axes.count(problem.batches) * work)


def zeros(type: cj.Type, rows: int, columns: int) -> list[list[Any]]:
    return [[type(0)] * columns] * rows


def add_outer_product(sums: list[list[Any]], left: Iterable[Any], right: Iterable[Any]) -> list[list[Any]]:
    """sums[i][j] + left[i] * right[j]."""
    type = sums[0][0].type
    return combine_each_pair(lambda x, y, total: total + x * y, sums, map(type, left), map(type, right))


def combine_each_pair(add: Callable, sums: list[list[Any]], left: Iterable[Any], right: Iterable[Any]) -> list[list]:
    """add(left[i], right[j], sums[i][j]), where the first two commute.

    The longer side is read as it is needed, so one register serves all of it.
    """
    if len(sums) < len(sums[0]):
        return transposed(combine_each_pair(add, transposed(sums), right, left))
    held = list(right)
    return [
        [add(factor, item, total) for total, item in zip(row, held, strict=True)]
        for row, factor in zip(sums, left, strict=True)
    ]


def transposed(rows: list[list[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))
