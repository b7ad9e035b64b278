"""Other calls of a swept call's key, on which a variant shows how much of the key it may serve."""

from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from itertools import combinations, islice
from typing import NamedTuple

from cubefarm.calls.distance import LEAST_LENGTH
from cubefarm.calls.keys import anchor
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Call, Number, numbers_in

_MAX_SIZES, _MAX_PARTS, _MAX_LITERALS, _FEW_AXES = 6, 24, 6, 4
_ROUND_STEP = 64
# Steps up from the bottom of a key. They leave tails of each length, even in a result that is shorter than its input.
_INNER_STEPS, _QUICK_SECONDS = (5, 1, 2, 3, 4, 6, 7, 8), 0.002  # a slower call gets only the first
_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128, 256)  # a key that holds a size's divisor has only every so many sizes
_GRANULES = (1, 8, 64)  # a variant that refuses an extreme size may take the nearest multiple of one of these
_SCALES = (0.06, 17.0)
# How far a size grows: to the top of its key if that is near, and else as far as stays cheap.
_NEAR_TOP, _LEAST_GROWTH, _MOST_GROWTH = 8, 2, 4096
_CHEAP_BYTES, _CHEAP_SECONDS = 1 << 20, 0.02
_MOST_JOINT_GROWTH = 16  # in bytes
_AFFORDABLE_BYTES = 16 << 20  # for a probe, however small the swept call is


class Role(Enum):
    GROUP = auto()  # all the axes of one size, and the integer arguments that equal it
    PART = auto()  # some of those axes, which may equal the rest by chance
    LITERAL = auto()  # one number argument


class Move(NamedTuple):
    """Numbers of a call that a probe changes together."""

    role: Role
    positions: tuple[int, ...]


class _Axis(NamedTuple):
    position: int  # among the call's numbers
    from_end: int
    rank: int  # of its array


def moves_of(call: Call) -> list[Move]:
    """Groups, largest first, then parts, then literals."""
    axes: dict[Number, list[_Axis]] = {}
    literals: dict[int, Number] = {}  # by position
    position = 0
    for leaf in call.leaves:
        own = numbers_in(leaf)
        for index, number in enumerate(own):
            if isinstance(leaf, ArraySpec):
                axes.setdefault(number, []).append(_Axis(position + index, index - len(own), len(own)))
            elif number and (isinstance(number, float) or number >= LEAST_LENGTH):
                literals[position] = number
        position += len(own)
    groups, parts = [], []
    for size in sorted(filter(None, axes), reverse=True)[:_MAX_SIZES]:
        tied = [place for place, number in literals.items() if isinstance(number, int) and number == size]
        groups.append(Move(Role.GROUP, (*(axis.position for axis in axes[size]), *tied)))
        if not tied:  # a reference may ignore the integer, and accept a call that makes no sense
            parts += [Move(Role.PART, part) for part in islice(_parts(axes[size]), _MAX_PARTS)]
    grouped = {position for move in groups for position in move.positions}
    alone = [Move(Role.LITERAL, (position,)) for position in literals if position not in grouped]
    return [*groups, *parts[:_MAX_PARTS], *alone[:_MAX_LITERALS]]


def _parts(axes: list[_Axis]) -> Iterator[tuple[int, ...]]:
    """All the subsets of a few axes. Of more: those in one position, of one rank, each alone, and all but these."""
    subsets: list[Collection[_Axis]] = [
        *([other for other in axes if other.from_end == axis.from_end] for axis in axes),
        *([other for other in axes if other.rank == axis.rank] for axis in axes),
        *combinations(axes, 1),
        *(combinations(axes, 2) if len(axes) <= _FEW_AXES else ()),
    ]
    whole = frozenset(axes)
    parts = dict.fromkeys(part for subset in subsets for part in (frozenset(subset), whole.difference(subset)))
    return (tuple(sorted(axis.position for axis in part)) for part in parts if part and part != whole)


class ProbeFinder:
    """Finds calls that have a swept call's key and form, by asking the key about arrays with no values."""

    def __init__(self, call: Call, key: str, key_of: Callable[[Call], str | None]) -> None:
        self._call, self._key, self._key_of = call, key, key_of
        self._can_ask = self._gives_key(call)  # else the key needs what `inputs` makes, and the usual one is assumed

    def ragged(self, move: Move) -> list[Call]:
        """The nearest probes: a size moves by the least that keeps the key and by 64, and a float is scaled."""
        number = self._number(move)
        if isinstance(number, float):
            values = dict.fromkeys([*(number * scale for scale in _SCALES), number / abs(number)])
            return [call for value in values if value != number and (call := self._fitting({move: value}))]
        steps = dict.fromkeys([self._stride(move), _ROUND_STEP])
        return [call for step in steps if (call := self._stepped(move, step))]

    def extremes(self, moves: list[Move], seconds: float) -> list[list[list[Call]]]:
        """For the top of the key and for its bottom: probes of all moves at once, then of each by itself.

        Then come those with other tails, and those in which a size passes the larger ones. Each probe is a list of
        calls, of which the first that a variant accepts is enough. One run takes about `seconds`.
        """
        growth = self._growth(moves, seconds)
        tops = self._affordable({move: self._top(move, growth) for move in moves})
        bottoms = {move: self._farthest(move, 1) for move in moves}
        ends = []
        for farthest in tops, bottoms:
            targets = {move: size for move, size in farthest.items() if size != self._number(move)}
            alone = [self._rounded({move: size}) for move, size in targets.items()] if len(targets) > 1 else []
            ends.append([self._rounded(targets), *alone])
        strides = {move: self._stride(move) for move in moves}
        for steps in _INNER_STEPS if seconds < _QUICK_SECONDS else _INNER_STEPS[:1]:
            inner = {move: bottoms[move] + steps * strides[move] for move in moves}
            ends.append([self._rounded({move: size for move, size in inner.items() if size < tops[move]})[:1]])
        for move in moves:
            larger = [other for other in moves if other != move and self._number(other) >= self._number(move)]
            if passed := {other: bottoms[other] for other in larger if bottoms[other] < tops[move]}:
                ends.append([self._rounded(passed | {move: tops[move]})])
        return ends

    def _stride(self, move: Move) -> int:
        return next((step for step in _STRIDES if self._stepped(move, step)), 1)

    def _stepped(self, move: Move, step: int) -> Call | None:
        number = self._number(move)
        sizes = [size for size in (number - step, number + step) if 0 < size <= 2 * number]
        return next(filter(None, (self._fitting({move: size}) for size in sizes)), None)

    def _rounded(self, targets: dict[Move, int]) -> list[Call]:
        calls = []
        for granule in _GRANULES:
            sizes: dict[Move, Number] = {}
            for move, target in targets.items():
                number = self._number(move)
                sizes[move] = (
                    max(target - target % granule, number)
                    if target > number
                    else min(target + -target % granule, number)
                )
            call = self._fitting(sizes)
            if call and call != self._call and self._can_afford(call):
                calls.append(call)
        return list(dict.fromkeys(calls))

    def _affordable(self, tops: dict[Move, int]) -> dict[Move, int]:
        """A choice will serve all its largest sizes at once, so a probe must be able to have them all."""
        while not self._can_afford(self._with({**tops})):
            most_grown = max(tops, key=lambda move: tops[move] / self._number(move))
            bound = max(tops[most_grown] // 2, int(self._number(most_grown)))
            tops = tops | {most_grown: self._farthest(most_grown, bound)}
        return tops

    def _can_afford(self, call: Call) -> bool:
        return call.bytes <= max(_MOST_JOINT_GROWTH * self._call.bytes, _AFFORDABLE_BYTES)

    def _growth(self, moves: list[Move], seconds: float) -> int:
        factor = _LEAST_GROWTH
        while factor < _MOST_GROWTH:
            grown = self._with({move: 2 * factor * self._number(move) for move in moves}).bytes
            if grown > _CHEAP_BYTES or grown <= self._call.bytes:
                break
            if seconds * (grown / self._call.bytes) ** 1.5 > _CHEAP_SECONDS:  # as a product of matrices grows
                break
            factor *= 2
        return factor

    def _top(self, move: Move, growth: int) -> int:
        size = int(self._number(move))
        top = self._farthest(move, max(growth, _NEAR_TOP) * size + 1)
        return top if top <= _NEAR_TOP * size else self._farthest(move, min(top, growth * size))

    def _farthest(self, move: Move, bound: int) -> int:
        """The size nearest to `bound` that keeps the key. A key may skip sizes, so landmarks come before bisection."""
        size = reached = int(self._number(move))
        powers = [1 << exponent for exponent in range(max(size, bound).bit_length() + 1)]
        stride = self._stride(move)
        marks = {power - (power - size) % stride + steps * stride for power in powers for steps in (-1, 0, 1)}
        marks |= {power + _ROUND_STEP for power in powers if power >= _ROUND_STEP}
        between = {mark for mark in marks if min(size, bound) < mark < max(size, bound)}
        missed: list[int] = []
        for mark in sorted(between | {bound}, key=lambda mark: abs(mark - size)):
            if self._fitting({move: mark}):
                reached, missed = mark, []
            else:
                missed.append(mark)
                if len(missed) > 4:
                    break
        beyond = missed[0] if missed else reached
        while abs(beyond - reached) >= 2 * stride:
            middle = reached + (beyond - reached) // stride // 2 * stride
            if self._fitting({move: middle}):
                reached = middle
            else:
                beyond = middle
        return reached

    def _number(self, move: Move) -> Number:
        return self._call.numbers[move.positions[0]]

    def _with(self, values: dict[Move, Number]) -> Call:
        numbers = list(self._call.numbers)
        for move, value in values.items():
            for position in move.positions:
                numbers[position] = value
        return self._call.with_numbers(numbers)

    def _fitting(self, values: dict[Move, Number]) -> Call | None:
        call = self._with(values)
        if call.form != self._call.form:
            return None
        if self._can_ask:
            return call if self._gives_key(call) else None
        sizes = [(value, self._number(move)) for move, value in values.items() if isinstance(value, int)]
        return call if all(anchor(new) == anchor(int(old)) for new, old in sizes) else None

    def _gives_key(self, call: Call) -> bool:
        try:
            return self._key_of(call) == self._key
        except Exception:
            return False
