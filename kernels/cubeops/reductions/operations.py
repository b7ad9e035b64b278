"""The seven operations, on scalars and lines alike. A state is (value,), or (value, index) for argmin and argmax."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div

ARITHMETIC, EXTREMES = ("sum", "prod", "mean"), ("min", "max", "argmin", "argmax")
OPERATIONS = ARITHMETIC + EXTREMES
# As in NumPy, this many values are added in a row, and those sums pairwise.
STEPS_A_RUN = 16
_MAX_LEVELS = 48


class Reduction(NamedTuple):
    op: str
    input: cj.Type
    accumulator: cj.Type
    output: cj.Type
    index_type: cj.Type

    @property
    def finds_index(self) -> bool:
        return self.op.startswith("arg")

    @property
    def state_types(self) -> tuple[cj.Type, ...]:
        return (self.accumulator, self.index_type) if self.finds_index else (self.accumulator,)

    @property
    def rounds(self) -> bool:
        """Whether the order of the steps changes the result."""
        return self.op in ARITHMETIC and self.accumulator.is_float

    @property
    def stops_early(self) -> bool:
        """Whether one element can decide the result."""
        return self.op in EXTREMES and self.input.is_bool

    @property
    def identity(self) -> int | float:
        if self.op in ARITHMETIC:
            return int(self.op == "prod")
        return self.input.lowest if self.op.endswith("max") else self.input.highest

    def load(self, row: Matrix, at: Any, width: int, available: Any = None) -> Any:
        """A line in the accumulator's type. Lanes past the `available` elements hold the identity."""
        is_narrow = not self.input.is_float and self.input.bits < min(self.accumulator.bits, 32)
        row = row._replace(data=row.data.view(cj.u8)) if self.input.is_bool else row
        if row.has_dense_rows or not is_narrow:
            line = row.load(0, at, width, available, self.identity)
        else:  # loading an integer widens it for nothing, where a short line would be widened in slow steps
            counts = [None if available is None else available - lane for lane in range(width)]
            line = cj.line(cj.i32(row.load(0, at + lane, 1, counts[lane], self.identity)) for lane in range(width))
        line = line != 0 if self.input.is_bool else line
        # An f32 holds a narrow integer exactly, and AVX2 converts no line of i64.
        return self.accumulator(cj.f32(line) if is_narrow and self.accumulator.is_float else line)

    def start(self, width: int = 1) -> tuple:
        """Index 0 is right if no element beats the identity, for then all are equal."""
        return self.state(self.accumulator.line(width)(self.identity), 0)

    def state(self, value: Any, index: Any) -> tuple:
        value = self.accumulator(value)
        return (value, self.index_type.line(value.type.width)(index)) if self.finds_index else (value,)

    def combine_values(self, kept: Any, new: Any) -> Any:
        if self.op in ARITHMETIC:
            return kept * new if self.op == "prod" else kept + new
        return cj.maximum(new, kept) if self.op.endswith("max") else cj.minimum(new, kept)

    def beats(self, new: Any, kept: Any) -> Any:
        """NaN beats every number."""
        no_better = new <= kept if self.op.endswith("max") else new >= kept
        return ~no_better & ~cj.isnan(kept) if self.accumulator.is_float else ~no_better

    def combine(self, earlier: tuple, later: tuple) -> tuple:
        if not self.finds_index:
            return (self.combine_values(earlier[0], later[0]),)
        return _choose(self.beats(later[0], earlier[0]), later, earlier)

    def combine_unordered(self, first: tuple, second: tuple) -> tuple:
        if not self.finds_index:
            return self.combine(first, second)
        wins = self.beats(second[0], first[0]) | (~self.beats(first[0], second[0]) & (second[1] < first[1]))
        return _choose(wins, second, first)

    def finish(self, state: tuple, length: Any) -> Any:
        if self.op != "mean":
            return state[-1]
        return (state[0] if self.accumulator.is_float else cj.f64(state[0])) / length


def _choose(condition: Any, if_true: tuple, if_false: tuple) -> tuple:
    return tuple(cj.select(condition, *pair) for pair in zip(if_true, if_false, strict=True))


@cj.function
def fold_runs(reduction: Reduction, length: Any, run: int, values_of: Callable, like: list) -> list:
    """Combines the lists that values_of(start, stop) gives for each `run` elements, pairwise like a binary counter."""
    type, count = like[0].type, len(like)
    waiting = cj.local(type.scalar, _MAX_LEVELS * count * type.width)
    runs, levels, values = ceil_div(length, run), 0, like
    for index in range(runs):
        values = values_of(index * run, min(index * run + run, length))
        carries = cj.select(index == runs - 1, -1, index)
        while levels > 0 and carries & 1:
            levels, carries = levels - 1, carries >> 1
            earlier = [waiting.load((levels * count + item) * type.width, type.width) for item in range(count)]
            values = list(map(reduction.combine_values, earlier, values))
        if index < runs - 1:
            for item, value in enumerate(values):
                waiting.store((levels * count + item) * type.width, value)
            levels += 1
    return values
