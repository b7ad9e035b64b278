"""How CPU reductions see the input: matrices whose columns are the outputs and whose rows are the steps.

Where there are too few outputs to share among the threads, the steps are cut into parts. A first launch then parks
each part's states, and a second launch, of the same binary, merges them in order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import cubejit as cj
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype
from cubeops.parts import axes
from cubeops.parts.axes import Axis
from cubeops.parts.lanes import fold_each
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block
from cubeops.parts.plans import Plan
from cubeops.reductions.operations import Reduction
from cubeops.reductions.problem import Problem

# Lines that are gathered element by element gain nothing from more lanes, and compile slowly.
GATHERED_WIDTH = 4
_SMALL_MATRIX = 64  # elements read and written, which take less time than a cube's set-up


def suits_along(problem: Problem) -> bool:
    """Whether the reduced axis has the closest elements, or it is long and the closest are too few to gather across."""
    outputs, (stride, _) = problem.kept[-1]
    return problem.is_innermost or (stride != 1 and outputs < 2 * GATHERED_WIDTH and problem.length > _SMALL_MATRIX)


def with_enough_outputs(problem: Problem, least: int) -> Problem:
    """The last kept axis gives a matrix its outputs. If those are too few, the longest axis takes its place."""
    outputs = problem.kept[-1].size
    if outputs >= least and outputs * (problem.length + 1) >= _SMALL_MATRIX:
        return problem
    kept = list(problem.kept)
    kept.append(kept.pop(max(range(len(kept)), key=lambda at: (kept[at].size, at))))
    return problem._replace(kept=tuple(kept))


def with_wide_values(problem: Problem) -> Problem:
    """Where indices take as many lanes as values, one mask should select both."""
    if problem.reduction.finds_index and problem.reduction.accumulator.bits < 32:
        return problem._replace(reduction=problem.reduction._replace(accumulator=cj.i32))
    return problem


def fold_rows(combine: Callable, lines: list) -> Any:
    """A line with a lane for each of the lines, which combines all its lanes."""
    folded = fold_each(combine, lines)
    return cj.line(folded[at] for at in range(len(lines)))


class Layout(NamedTuple):
    length: int
    stride: int
    outputs: Axis  # of one matrix
    matrices: tuple[Axis, ...]
    block: int  # outputs of one cube
    blocks: int
    span: int  # steps of one cube
    parts: int
    reduction: cj.comptime[Reduction]
    merges: bool = False  # in the second launch

    @classmethod
    def of(cls, problem: Problem, block: int, parts: int) -> "Layout":
        *outer, outputs = problem.kept
        matrices, blocks = axes.padded(axes.merged(outer, 2)), ceil_div(outputs.size, block)
        span = even_block(problem.length, problem.length + 1, 1, parts)
        parts = max(ceil_div(problem.length, span), 1)
        return cls(problem.length, problem.stride, outputs, matrices, block, blocks, span, parts, problem.reduction)

    def plan(self, kernel: cj.Kernel, **others: Any) -> Plan:
        """The kernel's tensors are the parked values, the parked indices, the input and the result."""
        cubes = axes.count(self.matrices) * self.blocks
        scan = kernel.bind(cubes=cubes * self.parts, layout=self, **others)
        values, indices = (numpy_dtype(type.name) for type in (self.reduction.accumulator, self.reduction.index_type))
        if self.parts == 1:
            return partial(scan.__call__, np.empty(0, values), np.empty(0, indices))
        merge = kernel.bind(cubes=cubes, layout=self._replace(merges=True), **others)
        size = axes.count(self.matrices) * self.outputs.size * self.parts

        def run(x: Array, out: Array) -> None:
            tensors = np.empty(size, values), np.empty(size, indices), x, out
            scan(*tensors)
            merge(*tensors)

        return run

    def share(self, values: cj.Array, indices: cj.Array, source: cj.Array, result: cj.Array) -> "Share":
        """In a kernel: this cube's work."""
        rest, part = axes.split_index(cj.CUBE_POS, cj.select(self.merges, 1, self.parts))
        block, matrix = axes.split_index(rest, axes.count(self.matrices))
        outputs, (x_stride, out_stride) = self.outputs
        x_start, out_start = axes.offsets(self.matrices, matrix)
        x, out = Matrix(source, x_start, self.stride, x_stride), Matrix(result, out_start, 0, out_stride)
        arrays = (values, indices) if self.reduction.finds_index else (values,)
        parked = [Matrix(array, (matrix * self.parts + part) * outputs, outputs, 1) for array in arrays]
        first, start = block * self.block, part * self.span
        end, stop = cj.minimum(first + self.block, outputs), cj.minimum(start + self.span, self.length)
        return Share(self, x, out, parked, first, end, start, stop)


class Share(NamedTuple):
    """In a kernel: the outputs from `first` to `end`, over the steps from `start` to `stop`."""

    layout: Layout
    x: Matrix
    out: Matrix
    parked: list[Matrix]  # with a row for each part
    first: Any
    end: Any
    start: Any
    stop: Any

    @cj.function
    def deliver(self, output: Any, state: tuple, count: Any, step: Any = 1) -> None:
        """Takes the state of `count` outputs that are `step` apart. With parts, they must be neighbours."""
        if self.layout.parts == 1:
            self._finish(output, state, count, step)
        else:
            for parked, value in zip(self.parked, state, strict=True):
                parked.store(0, output, value, count)

    @cj.function
    def merge(self, width: int) -> None:
        reduction = self.layout.reduction
        for output in range(self.first, self.end, width):
            state, count = reduction.start(width), self.end - output
            for part in range(self.layout.parts):
                state = reduction.combine(state, tuple(each.load(part, output, width, count) for each in self.parked))
            self._finish(output, state, count)

    @cj.function
    def _finish(self, output: Any, state: tuple, count: Any, step: Any = 1) -> None:
        results = self.out.data.type(self.layout.reduction.finish(state, self.layout.length))
        out = self.out.at(0, output)._replace(column_stride=self.out.column_stride * step)
        if results.type.width > 1 and out.column_stride == 1:
            out._replace(column_stride=1).store(0, 0, results, count)
        else:
            out.store(0, 0, results, count)
