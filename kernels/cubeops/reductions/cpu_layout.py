"""How CPU reductions see the input: matrices whose columns are the outputs and whose rows are the steps."""

from typing import Any, NamedTuple

import cubejit as cj
from cubeops.parts import axes, host
from cubeops.parts.axes import Axis
from cubeops.parts.matrix import Matrix, Strides
from cubeops.parts.operands import ceil_div, even_block
from cubeops.reductions.problem import Problem

# Lines that are gathered element by element gain nothing from more lanes, and compile slowly.
GATHERED_WIDTH = 4


class Layout(NamedTuple):
    length: int
    outputs: int  # of one matrix
    block: int  # outputs of one cube
    blocks: int
    x: Strides
    out: Strides
    matrices: tuple[Axis, ...]

    @classmethod
    def of(cls, problem: Problem, threads: int, step: int, most: int, along: bool) -> "Layout":
        """A cube takes a multiple of `step` outputs, up to `most`. With `along`, the input is seen transposed."""
        *outer, (outputs, (x_stride, out_stride)) = problem.kept
        wanted = ceil_div(host.useful_threads(threads, problem.input_bytes), max(axes.count(outer), 1))
        block = even_block(outputs, most, step, wanted)
        x = (
            Strides.of(x_stride, problem.stride)
            if along
            else Strides.of(problem.stride, x_stride if outputs > 1 else 1)
        )
        out = Strides.of(0, out_stride if outputs > 1 else 1)
        return cls(problem.length, outputs, block, ceil_div(outputs, block), x, out, axes.merged(outer, 2))

    @property
    def cubes(self) -> int:
        return axes.count(self.matrices) * self.blocks

    def views(self, x: cj.Array, out: cj.Array) -> tuple[Matrix, Matrix, Any, Any]:
        """In a kernel: this cube's matrix, its row of results, its first output and the end of its outputs."""
        matrix, block = divmod(cj.CUBE_POS, self.blocks)
        x_start, out_start = axes.offsets(self.matrices, matrix)
        first = block * self.block
        return (
            self.x.view(x, x_start),
            self.out.view(out, out_start),
            first,
            cj.minimum(first + self.block, self.outputs),
        )
