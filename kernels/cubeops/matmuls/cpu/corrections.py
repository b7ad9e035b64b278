"""What a product of words lacks: the steps after the last whole word, and the biases that undo a flip of b."""

from typing import Any

import cubejit as cj
from cubeops.matmuls.blocks import Block
from cubeops.matmuls.cpu.packing import Packing
from cubeops.parts.lanes import fold_each
from cubeops.parts.matrix import Matrix


@cj.function
def add_leftover_steps(packing: Packing, block: Block, sums: Matrix, line: cj.Type) -> None:
    """A pass of their own keeps partial words out of the tiles, and costs nothing when there are none."""
    if packing.steps > 1 and block.steps % packing.steps > 0:
        first, last = block.steps - block.steps % packing.steps, block.steps - 1
        steps = [first + at for at in range(packing.steps - 1)]
        for column in range(0, block.columns, line.width):
            count = block.columns - column
            b_lines = [line(block.b.load(min(step, last), column, line.width, count)) for step in steps]
            b_lines = [cj.select(step <= last, each, 0) for step, each in zip(steps, b_lines, strict=True)]
            for row in range(block.rows):
                total = sums.load(row, column, line.width, count)
                for step, b_line in zip(steps, b_lines, strict=True):
                    total += line(block.a.load(row, min(step, last))) * b_line
                sums.store(row, column, total, count)


@cj.function
def write_biases(packing: Packing, a: Matrix, rows: Any, steps: Any, most_rows: int, to: Matrix, line: cj.Type) -> None:
    """Writes what each row of a must add to its sums if b is flipped: minus its dot product with flipped zeros.

    `a` holds words or bytes, and `steps` counts those. `to` is a column with room for `most_rows`.
    """
    for top in cj.unroll(0, most_rows, line.width):
        count = min(most_rows - top, line.width)
        if a.has_dense_rows:
            totals = _sum_along(packing, [a.at(min(top + row, rows - 1), 0) for row in range(count)], steps, line)
        else:
            totals = _sum_across(packing, a.transposed.at(0, top), rows - top, steps, line)
        to.transposed.store(0, top, -totals, count)


@cj.function
def _sum_along(packing: Packing, a_rows: list[Matrix], steps: Any, line: cj.Type) -> Any:
    totals, span = [line(0)] * len(a_rows), line.bytes // a_rows[0].data.type.bytes
    tail = steps - steps % span
    for step in range(0, tail, span):
        totals = _add_flipped_zeros(packing, [row.load(0, step, span) for row in a_rows], totals)
    if tail < steps:
        totals = _add_flipped_zeros(packing, [row.load(0, tail, span, steps - tail) for row in a_rows], totals)
    return fold_each(lambda x, y: x + y, totals)


@cj.function
def _sum_across(packing: Packing, words: Matrix, columns: Any, steps: Any, line: cj.Type) -> Any:
    totals = [line(0)]
    for step in range(steps):
        totals = _add_flipped_zeros(packing, [words.load(step, 0, line.width, columns)], totals)
    return totals[0]


def _add_flipped_zeros(packing: Packing, lines: list, totals: list) -> list:
    zeros = packing.right.line(totals[0].type.bytes)(packing.flipped_zero)
    pairs = zip(lines, totals, strict=True)
    return [cj.dot_lanes(cj.reinterpret(line, packing.left), zeros, total) for line, total in pairs]
