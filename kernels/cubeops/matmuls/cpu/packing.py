"""How the tiles use a CPU's dot-product instructions: two or four steps of k share a 32-bit word.

A matrix of words has the sizes of a shallower f32 matrix, and a dot of two lines costs what a multiply-add does. So the
copies and the tiles treat words as they treat floats.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls import blocks
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.matrix import CACHE_LINE_BYTES, Matrix

_FEWEST_STEPS = 16  # with fewer, those left over after the last whole word cost more than words save
_FEWEST_COLUMNS_TO_FLIP = 4  # that share the pass over a for its biases


class Packing(NamedTuple):
    """The types in which a's and b's elements are multiplied. Where they are the sums' type, nothing is packed."""

    left: cj.Type
    right: cj.Type
    sums: cj.Type
    # The instruction for bytes takes one signed operand and one unsigned. If both are alike, flipping b's top bit
    # moves it by 128 into the other type. corrections.py makes up for that.
    flips_b: bool = False

    @classmethod
    def plain(cls, problem: Problem) -> "Packing":
        return cls(problem.accumulator, problem.accumulator, problem.accumulator)

    @classmethod
    def of(cls, problem: Problem, is_thin: bool = False) -> "Packing":
        """The fastest on this processor. A thin product uses each line of b once or twice, so widening it counts."""
        (a, b, _), sums, target = problem.types, problem.accumulator, cj.target_named("cpu")
        if problem.rough.k < _FEWEST_STEPS or "neither" in (problem.a.order, problem.b.order):
            return cls.plain(problem)
        if a is b is cj.bf16 and sums is cj.f32:
            # Intel's processors with AMX do no more multiplies a cycle with vdpbf16ps than in f32.
            is_faster = cj.dot_instruction(a, b, target) and "amx_bf16" not in target.features
            return cls(a, b, sums) if is_faster or is_thin else cls.plain(problem)
        if sums is cj.i32 and {a, b} <= {cj.i8, cj.u8} and cj.dot_instruction(cj.u8, cj.i8, target):
            if a is not b:
                return cls(a, b, sums)
            if problem.rough.n >= _FEWEST_COLUMNS_TO_FLIP:
                return cls(a, cj.u8 if a is cj.i8 else cj.i8, sums, flips_b=True)
        if sums is cj.i32 and {a, b} <= {cj.i8, cj.u8, cj.i16} and cj.dot_instruction(cj.i16, cj.i16, target):
            return cls(cj.i16, cj.i16, sums)
        return cls.plain(problem)

    @property
    def steps(self) -> int:
        """Of k in a word."""
        return self.sums.bytes // self.left.bytes

    @property
    def word(self) -> cj.Type:
        return cj.i32 if self.steps > 1 else self.sums

    def most_sums(self, lines: int, spare: int = 0) -> int:
        """In the registers of a tile that is so many lines wide, if making b's words takes `spare` registers."""
        target, most = cj.target_named("cpu"), host.accumulator_registers()
        instruction = cj.dot_instruction(self.left, self.right, target)
        operands = min(lines, most // lines) + 1  # the shorter side, and one line of the longer
        if instruction == "vpmaddwd":
            operands += 1  # for the products
        elif self.steps > 1 and not instruction:
            operands = 2 * operands + 1  # a mask widens each line into two
        return most if self.steps == 1 else min(most, target.line_registers - operands - spare)

    def of_a(self, elements: Any) -> Any:
        """In a kernel: a line of a's elements as words."""
        return self._as_words(self.left(elements))

    def of_b(self, elements: Any) -> Any:
        if self.flips_b:
            return self._as_words(cj.bitcast(elements, self.right) ^ self.flipped_zero)
        return self._as_words(self.right(elements))

    @property
    def flipped_zero(self) -> int:
        return 128 if self.right is cj.u8 else -128

    def words_of_a(self, a: Matrix, spread: Any = None) -> Matrix:
        """In a kernel: a with a column for each word. With `spread`, a word's steps lie so many apart."""
        return self._words(a, self.of_a, spread)

    def words_of_b(self, b: Matrix, spread: Any = None) -> Matrix:
        """In a kernel: b with a row for each word."""
        return self._words(b.transposed, self.of_b, spread).transposed

    def add_outer_product(self, sums: list[list[Any]], left: Iterable[Any], right: Iterable[Any]) -> list[list[Any]]:
        """`blocks.add_outer_product` of words or lines of words."""
        if self.steps == 1:
            return blocks.add_outer_product(sums, left, right)
        line = self.word.line(sums[0][0].type.width)
        left = (cj.reinterpret(line(words), self.left) for words in left)
        right = (cj.reinterpret(line(words), self.right) for words in right)
        return blocks.combine_each_pair(cj.dot_lanes, sums, left, right)

    def _as_words(self, elements: Any) -> Any:
        return cj.reinterpret(elements, self.word) if self.steps > 1 else elements

    def _words(self, matrix: Matrix, convert: Any, spread: Any) -> Matrix:
        """Of a matrix with a column for each step."""
        data, start, row_stride, step_stride = matrix
        if self.steps == 1:
            return matrix
        words: Any = partial(_WordArray, data, self.steps, convert)
        if spread is not None:
            return _WordMatrix(words(spread * step_stride), start, row_stride, step_stride)
        apart = None if matrix.has_dense_rows else step_stride
        return _WordMatrix(words(apart), start, row_stride, self.steps * step_stride)


class _WordArray(NamedTuple):
    """In a kernel: reads an operand's array as words. Offsets still count its elements."""

    array: cj.Array
    steps: int  # in a word
    convert: Any
    apart: Any  # the elements of a word, or None if they are neighbours

    @property
    def type(self) -> cj.Type:
        return cj.i32

    def load(self, offset: Any, width: int = 1, count: Any = None, fill: Any = 0) -> Any:
        """Words past `count` hold harmless numbers."""
        if self.apart is None:
            return self.convert(
                self.array.load(offset, width * self.steps, None if count is None else count * self.steps)
            )
        starts = [offset + step * self.apart for step in range(self.steps)]
        return self.convert(_interleave([self.array.load(start, width, count) for start in starts]))

    def prefetch(self, offset: Any, level: int) -> None:
        for step in range(1 if self.apart is None else self.steps):
            self.array.prefetch(offset + step * self.apart if step else offset, level)


def _interleave(rows: list[Any]) -> Any:
    """Two lines, or four of bytes."""
    if len(rows) == 2:
        return cj.interleave(*rows)
    low, high = (cj.reinterpret(cj.interleave(*pair), cj.u16) for pair in (rows[:2], rows[2:]))
    return cj.reinterpret(cj.interleave(low, high), rows[0].type.scalar)


class _WordMatrix(Matrix):
    """A `Matrix` of a `_WordArray`, whose strides count the operand's elements."""

    data: Any

    @property
    def _dense_stride(self) -> int:
        return self.data.steps if self.data.apart is None else 1

    @property
    def has_dense_rows(self) -> bool:
        return isinstance(self.column_stride, int) and self.column_stride == self._dense_stride

    @property
    def transposed(self) -> Matrix:
        return self._replace(row_stride=self.column_stride, column_stride=self.row_stride)

    def to_alignment(self, width: int) -> Any:
        return Matrix(self.data.array, *self[1:]).to_alignment(width)

    def prefetch_run(self, row: Any, column: Any, count: int, level: int = 1) -> None:
        for at in range(0, count, CACHE_LINE_BYTES // self.data.array.type.bytes // self._dense_stride):
            self.prefetch(row, column + at, level)
