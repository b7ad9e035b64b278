"""Finds the combinations of values that pass some rules, without listing all that do not.

An axis is a list of values, and a value's code is its position there.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

MAX_ALLOWED = 20_000_000
MAX_CHECKS = 100_000_000  # by one rule, which takes about 15 s
_MAX_FIRST_CHECKS = 20_000_000
_CHUNK = 1 << 16
_ADVICE = "make `where` a list of predicates that each take few parameters"


class TooLarge(ValueError):
    """A space is past a limit."""


class Rule(NamedTuple):
    axes: tuple[int, ...]  # of the predicate's arguments, in order
    predicate: Callable[..., object]


class _Part(NamedTuple):
    """The combinations of some axes that have passed the rules applied so far."""

    axes: list[int]
    codes: np.ndarray  # a row for each combination, a column for each axis


def first_allowed(values: Sequence[Sequence], rules: Sequence[Rule]) -> list | None:
    """The values of the first allowed combination, with the last axis varying fastest."""
    if not all(values) or not all(rule.predicate() for rule in rules if not rule.axes):
        return None
    due = [[rule for rule in rules if rule.axes and max(rule.axes) == axis] for axis in range(len(values))]
    chosen: list = [None] * len(values)
    checks = 0

    def extend(axis: int) -> set[int] | None:
        """None once all are chosen. Else the earlier axes that are to blame, so that the search jumps back to them."""
        nonlocal checks
        if axis == len(values):
            return None
        blamed: set[int] = set()
        for value in values[axis]:
            chosen[axis] = value
            checks += 1
            if checks > _MAX_FIRST_CHECKS:
                raise TooLarge(f"`where` allows none of the first {_MAX_FIRST_CHECKS:,} combinations: {_ADVICE}")
            for axes, predicate in due[axis]:
                if not predicate(*map(chosen.__getitem__, axes)):
                    blamed.update(axes)
                    break
            else:
                later = extend(axis + 1)
                if later is None or axis not in later:
                    return later
                blamed |= later
        return blamed - {axis}

    return chosen if extend(0) is None else None


def all_allowed(values: Sequence[Sequence], rules: Sequence[Rule], code_type: np.dtype) -> np.ndarray:
    """The codes of the allowed combinations, a row for each, in order.

    Each axis starts as a part of its own. A rule joins the parts that hold its axes, and the cheapest rule goes first,
    so a rule sees only what has passed the earlier rules that take none but its axes.
    """
    if not all(values) or not all(rule.predicate() for rule in rules if not rule.axes):
        return np.empty((0, len(values)), code_type)
    _require_few(max(map(len, values), default=0))
    native = code_type.newbyteorder("=")
    parts = [_Part([axis], np.arange(len(each), dtype=native)[:, None]) for axis, each in enumerate(values)]
    waiting = [rule for rule in rules if rule.axes]
    while waiting:
        rule = min(waiting, key=lambda rule: _combinations(_holding(parts, rule)))
        waiting.remove(rule)
        joined = _join(_holding(parts, rule), rule, values)
        if not len(joined.codes):
            return np.empty((0, len(values)), code_type)
        parts = [part for part in parts if part.axes[0] not in joined.axes] + [joined]
    codes = _product(parts, code_type)
    return codes[np.lexsort(codes.T[::-1])] if any(rule.axes for rule in rules) else codes


def _holding(parts: list[_Part], rule: Rule) -> list[_Part]:
    return [part for part in parts if not set(rule.axes).isdisjoint(part.axes)]


def _combinations(parts: list[_Part]) -> int:
    return math.prod(len(part.codes) for part in parts)


def _require_few(count: int) -> None:
    if count > MAX_ALLOWED:
        raise TooLarge(
            f"the space comes to {count:,} configs and the limit is {MAX_ALLOWED:,}: "
            "drop values, or rule more out with `where`"
        )


class _Groups:
    """A part's rows, grouped so that one call of a rule's predicate judges a whole group."""

    def __init__(self, part: _Part, rule: Rule, values: Sequence[Sequence]) -> None:
        read = {axis: column for column, axis in enumerate(part.axes) if axis in rule.axes}
        self.codes = part.codes[np.lexsort(part.codes[:, list(read.values())].T[::-1])]
        seen = self.codes[:, list(read.values())]
        self.starts = np.flatnonzero(np.r_[True, (seen[1:] != seen[:-1]).any(axis=1)])
        self.sizes = np.diff(self.starts, append=len(seen))
        self.arguments = {  # by axis, the value of each group
            axis: np.fromiter(values[axis], object)[self.codes[self.starts, column]] for axis, column in read.items()
        }


def _join(parts: list[_Part], rule: Rule, values: Sequence[Sequence]) -> _Part:
    grouped = [_Groups(part, rule, values) for part in parts]
    picks = _passing(grouped, rule)  # for each part, its group in each combination that passed
    sizes = [groups.sizes[pick] for groups, pick in zip(grouped, picks, strict=True)]
    _require_few(int(np.prod(sizes, axis=0, dtype=float).sum()))
    # Each combination of groups stands for all combinations of their rows, which `place` counts through.
    counts = np.prod(sizes, axis=0)
    origin = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(origin)) - (np.cumsum(counts) - counts)[origin]
    columns = []
    for groups, pick, size in zip(grouped, picks, sizes, strict=True):
        place, within = np.divmod(place, size[origin])
        columns.append(groups.codes[groups.starts[pick][origin] + within])
    return _Part([axis for part in parts for axis in part.axes], np.hstack(columns))


def _passing(grouped: list[_Groups], rule: Rule) -> tuple[np.ndarray, ...]:
    shape = [len(groups.starts) for groups in grouped]
    if (total := math.prod(shape)) > MAX_CHECKS:
        raise TooLarge(f"`where` would be asked of {total:,} combinations and the limit is {MAX_CHECKS:,}: {_ADVICE}")
    passed, count = [], 0
    for start in range(0, total, _CHUNK):
        picks = np.unravel_index(np.arange(start, min(start + _CHUNK, total)), shape)
        arguments = {
            axis: column[pick].tolist()
            for groups, pick in zip(grouped, picks, strict=True)
            for axis, column in groups.arguments.items()
        }
        verdicts = map(rule.predicate, *(arguments[axis] for axis in rule.axes))
        passed.append(start + np.flatnonzero(np.fromiter(map(bool, verdicts), bool)))
        count += len(passed[-1])
        _require_few(count)
    return np.unravel_index(np.concatenate(passed), shape)


def _product(parts: list[_Part], code_type: np.dtype) -> np.ndarray:
    _require_few(total := _combinations(parts))
    codes = np.empty((total, sum(len(part.axes) for part in parts)), code_type)
    before = 1
    for part in parts:
        blocks = codes.reshape(before, len(part.codes), -1, codes.shape[1])
        for column, axis in enumerate(part.axes):
            blocks[..., axis] = part.codes[:, column, None]
        before *= len(part.codes)
    return codes
