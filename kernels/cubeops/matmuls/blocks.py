"""What every matmul family does: cut the result into blocks, one a cube, and add up outer products."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.problem import Problem
from cubeops.parts import axes, host
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block, round_up

_MULTIPLIES_A_BYTE = 2  # what a core does in the time that it takes to read one
_STEPS_ALIGNMENT = 16


class Block(NamedTuple):
    """In a kernel: the part of the product that one cube computes."""

    a: Matrix
    b: Matrix
    out: Matrix
    rows: Any
    columns: Any
    steps: Any  # along k


class Grid(NamedTuple):
    rows: int  # of a block
    columns: int
    steps: int
    down: int  # blocks
    across: int

    @classmethod
    def of(cls, problem: Problem, rows: int, columns: int) -> "Grid":
        steps = round_up(ceil_div(problem.k, problem.parts), _STEPS_ALIGNMENT)
        return cls(rows, columns, steps, ceil_div(problem.m, rows), ceil_div(problem.n, columns))

    @classmethod
    def for_threads(cls, problem: Problem, threads: int, tile: tuple[int, int], most: tuple[int, int]) -> "Grid":
        """Blocks of whole tiles, up to `most` in size, and enough of them to keep the threads equally busy."""
        m, n = problem.m, problem.n
        wanted = ceil_div(useful_threads(problem, threads), max(axes.count(problem.batches), 1) * problem.parts)
        if m > 2 * n:
            return cls.of(problem, even_block(m, most[0], tile[0], wanted), even_block(n, most[1], tile[1]))
        columns = even_block(n, most[1], tile[1], wanted)
        down = ceil_div(wanted, max(ceil_div(n, columns), 1))
        return cls.of(problem, even_block(m, most[0], tile[0], down), columns)

    def cubes(self, problem: Problem) -> int:
        return axes.count(problem.batches) * problem.parts * self.down * self.across

    def block(self, problem: Problem, first: cj.Array, second: cj.Array, result: cj.Array) -> Block:
        """In a kernel: this cube's block."""
        rest, across = axes.split_index(cj.CUBE_POS, self.across)
        rest, down = axes.split_index(rest, self.down)
        batch, part = axes.split_index(rest, problem.parts)
        row, column, step = down * self.rows, across * self.columns, part * self.steps
        a, b, out = problem.views(first, second, result, batch)
        out = out._replace(start=out.start + part * problem.result_size)
        rows, columns = cj.minimum(problem.m - row, self.rows), cj.minimum(problem.n - column, self.columns)
        steps = cj.maximum(cj.minimum(problem.k - step, self.steps), 0)
        return Block(a.at(row, step), b.at(step, column), out.at(row, column), rows, columns, steps)


def useful_threads(problem: Problem, threads: int) -> int:
    m, n, k = problem.m, problem.n, problem.k
    work = m * n * k // _MULTIPLIES_A_BYTE + (m + n) * k * problem.accumulator.bytes
    return host.useful_threads(threads, axes.count(problem.batches) * work)


def zeros(type: cj.Type, rows: int, columns: int) -> list[list[Any]]:
    return [[type(0)] * columns] * rows


def add_outer_product(sums: list[list[Any]], left: Iterable[Any], right: Iterable[Any]) -> list[list[Any]]:
    """sums[i][j] + left[i] * right[j]. The longer side is read as it is needed, so one register serves all of it."""
    if len(sums) < len(sums[0]):
        return _transposed(add_outer_product(_transposed(sums), right, left))
    type = sums[0][0].type
    held = list(map(type, right))
    return [
        [total + factor * item for total, item in zip(row, held, strict=True)]
        for row, factor in zip(sums, map(type, left), strict=True)
    ]


def _transposed(rows: list[list[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))
