"""The numbers that a choice was verified on, and so may serve."""

from collections.abc import Sequence
from typing import NamedTuple

from cubefarm.calls.spec import Number


class Coverage(NamedTuple):
    """For each of a call's numbers: the range that passed, and the first number that was always equal to it."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    ties: tuple[int, ...]

    @classmethod
    def of(cls, passed: Sequence[Sequence[Number]]) -> "Coverage":
        """From the numbers of the calls on which a variant was right."""
        columns = list(zip(*passed, strict=True))
        first_with: dict[tuple, int] = {}
        ties = tuple(first_with.setdefault(column, place) for place, column in enumerate(columns))
        return cls(tuple(map(min, columns)), tuple(map(max, columns)), ties)

    def gap(self, numbers: Sequence[Number]) -> str | None:
        """Why a call with these numbers is not covered, if it is not."""
        for number, low, high, tie in zip(numbers, self.low, self.high, self.ties, strict=True):
            if not low <= number <= high:
                passed = f"with {low} alone" if low == high else f"from {low} to {high}"
                return f"it was verified {passed} where this call has {number}"
            if number != numbers[tie]:
                return f"it was verified with equal numbers where this call has {numbers[tie]} and {number}"
        return None
