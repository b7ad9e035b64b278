"""numpy.matmul's rules for shapes and types, ending in the plain problem that every family solves."""

from typing import Any, NamedTuple

import numpy as np

import cubejit as cj
from cubejit.arrays import dense_strides
from cubejit.dtypes import numpy_dtype
from cubeops.matmuls.key import MOST_BATCHES, MatmulAutotuneKey
from cubeops.parts import axes
from cubeops.parts.axes import Axis
from cubeops.parts.matrix import Matrix, Strides
from cubeops.parts.operands import Operand

_MANY_BATCHES = 4096  # where the key stops counting: needless prefetches cost less than missing ones


class Rough(NamedTuple):
    """The sizes as far as the key knows them. Only these may decide what is comptime."""

    batches: int
    m: int
    n: int
    k: int


class Problem(NamedTuple):
    """For each batch, out[m, n] = a[m, k] @ b[k, n]. It is also the kernels' argument."""

    m: int
    n: int
    k: int
    a: Strides
    b: Strides
    out: Strides
    batches: tuple[Axis, ...]  # with the strides of a, b and out
    rough: Rough
    types: cj.comptime[tuple[cj.Type, cj.Type, cj.Type]]
    swapped: cj.comptime[bool] = False  # a is the call's second operand, and b its first
    parts: int = 1  # of k, each with a result of its own

    @property
    def accumulator(self) -> cj.Type:
        return accumulator_type(self.types[2])

    @property
    def result_size(self) -> int:
        return axes.count(self.batches) * self.m * self.n

    @property
    def transposed(self) -> "Problem":
        """The same product, as out.T = b.T @ a.T."""
        a, b, out = ((strides.column, strides.row) for strides in (self.b, self.a, self.out))
        batches = tuple(Axis(size, (second, first, third)) for size, (first, second, third) in self.batches)
        rough = self.rough._replace(m=self.rough.n, n=self.rough.m)
        types = self.types[1], self.types[0], self.types[2]
        return _problem(self.n, self.m, self.k, a, b, out, batches, rough, types, not self.swapped)

    def views(self, first: cj.Array, second: cj.Array, out: cj.Array, batch: Any) -> tuple[Matrix, Matrix, Matrix]:
        """In a kernel: a, b and out of one batch, from the call's arrays."""
        a, b = (second, first) if self.swapped else (first, second)
        a_start, b_start, out_start = axes.offsets(self.batches, batch)
        return self.a.view(a, a_start), self.b.view(b, b_start), self.out.view(out, out_start)


def _problem(m: int, n: int, k: int, a: tuple, b: tuple, out: tuple, *rest: Any) -> Problem:
    def strides(given: tuple, rows: int, columns: int) -> Strides:
        """An axis of one element may have any stride."""
        row, column = given
        return Strides.of(
            1 if rows < 2 and column != 1 else row, 1 if columns < 2 and (row != 1 or rows < 2) else column
        )

    return Problem(m, n, k, strides(a, m, k), strides(b, k, n), strides(out, m, n), *rest)


def result_type(a: cj.Type, b: cj.Type) -> cj.Type:
    """NumPy's. A minifloat counts as f32, and so does bf16 unless both are."""
    if a is b and not a.is_storage:
        return a
    names = ("f32" if type is cj.bf16 or type.is_storage else type.name for type in (a, b))
    return cj.type_of(np.result_type(*map(numpy_dtype, names)))


def accumulator_type(result: cj.Type) -> cj.Type:
    return result if result.bits >= 32 else cj.f32 if result.is_float else cj.i32


def as_matrices(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """With equal ranks of 2 or more: a vector on the left is a row, and one on the right a column."""
    for index, operand in enumerate((a, b)):
        if not operand.shape:
            raise ValueError(f"matmul: operand {index} has no axes; use * to multiply by a scalar")
    if len(b.shape) == 1:
        b = b._replace(shape=(*b.shape, 1), strides=(*b.strides, 1))
    rank = max(len(a.shape), len(b.shape))
    return _with_rank(a, rank), _with_rank(b, rank)


def _with_rank(operand: Operand, rank: int) -> Operand:
    shape, strides, type = operand
    missing, span = rank - len(shape), max(size * abs(stride) for size, stride in zip(shape, strides, strict=True))
    return Operand((1,) * missing + shape, (span,) * missing + strides, type)


def key_of(a: Operand, b: Operand) -> MatmulAutotuneKey:
    """Of two matrices."""
    inputs = a.type.name if a.type is b.type else f"{a.type}, {b.type}"
    return MatmulAutotuneKey.generate(a.shape, b.shape, a.strides, b.strides, inputs, result_type(a.type, b.type).name)


def describe(lhs: Operand, rhs: Operand) -> tuple[Problem, tuple[int, ...]]:
    """The problem, and the shape of its dense result."""
    a, b = as_matrices(lhs, rhs)
    (*a_batch, m, k), (*b_batch, b_rows, n) = a.shape, b.shape
    if k != b_rows:
        raise ValueError(f"matmul: shapes {lhs.shape} and {rhs.shape} do not match: {k} columns against {b_rows} rows")
    if any(left != right and 1 not in (left, right) for left, right in zip(a_batch, b_batch, strict=True)):
        raise ValueError(f"matmul: the batch axes of {lhs.shape} and {rhs.shape} could not be broadcast together")
    batch = [right if left == 1 else left for left, right in zip(a_batch, b_batch, strict=True)]
    shape = (*batch, *(size for size, operand in ((m, lhs), (n, rhs)) if len(operand.shape) > 1))  # a vector adds none

    out = Operand((*batch, m, n), dense_strides((*batch, m, n)), result_type(a.type, b.type))
    steps = [tuple(x.strides[axis] if x.shape[axis] > 1 else 0 for x in (a, b, out)) for axis in range(len(batch))]
    batches = axes.merged(map(Axis, batch, steps), 3)
    # Batches that share b and continue a's rows are more rows of one product.
    with_rows = axes.merged((*batches, Axis(m, (a.strides[-2], 0, n))), 3)
    a_row = a.strides[-2]
    if (last := with_rows[-1]).strides[1:] == (0, n) and m:
        m, a_row, batches = last.size, last.strides[0], axes.merged(with_rows[:-1], 3)
    # The key does not say which operand is broadcast, but tiles for the wrong one are up to three times slower.
    key, shares_b = key_of(a, b), all(size == 1 for size in b_batch)
    count = key.batch if key.batch < MOST_BATCHES else _MANY_BATCHES
    rough = Rough(1, key.m * key.batch, key.n, key.k) if shares_b else Rough(count, key.m, key.n, key.k)
    a_strides, b_strides = _usual_strides(m, k, a_row, a.strides[-1]), _usual_strides(k, n, *b.strides[-2:])
    types = a.type, b.type, out.type
    return _problem(m, n, k, a_strides, b_strides, (n, 1), axes.padded(batches), rough, types), shape


def _usual_strides(rows: int, columns: int, row: int, column: int) -> tuple[int, int]:
    """A key does not tell a single row from a transposed column, so they must not differ here."""
    return (columns, 1) if rows == column == 1 else (row, column)
