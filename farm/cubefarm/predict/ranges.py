"""Chooses which sizes of some ranges to time: first all over them, then where the winner changes."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

Sizes = tuple[int, ...]  # one from each range
Times = Mapping[Hashable, float]  # of the variants that were timed at some sizes

CANDIDATES = 2048
FIRST_SHARE, LATER_SHARE = 1 / 2, 1 / 4  # of the allowed sizes, in one round
MAX_CORNER_RANGES = 2  # with more, the corners alone would use up the sizes
ROUND_BITS = 2  # a round size has at most so many significant bits: 48, 64, 96
CURIOSITY = 0.04  # the loss that is feared even between sizes that agree
UNTIMED_LOSS, MAX_LOSS = 0.1, 0.3


def next_sizes(ranges: Sequence[range], limit: int, timed: Mapping[Sizes, Times]) -> list[Sizes]:
    """The next round, given those before it. Empty once `limit` sizes are timed, or all that there are."""
    count = min(limit - len(timed), math.ceil(limit * (LATER_SHARE if timed else FIRST_SHARE)))
    if math.prod(map(len, ranges)) <= limit:
        return [sizes for sizes in itertools.product(*ranges) if sizes not in timed][: limit - len(timed)]
    chosen = [corner for corner in _corners(ranges) if corner not in timed][: max(limit - len(timed), 0)]
    candidates = _candidates(ranges)
    points = _octaves(candidates)
    gaps = _distances(points, _octaves([*timed, *chosen] or candidates[:1])).min(axis=1)
    stakes = CURIOSITY + _disagreement(points, timed)
    while len(chosen) < count and gaps.max() > 0:
        sizes = candidates[(gaps**2 * stakes).argmax()]  # a wider gap holds more sizes, and each is further off
        # Traffic has both round and ragged sizes, and they favour different tiles.
        wanted = _rounded(sizes, ranges) if (len(timed) + len(chosen)) % 2 else _ragged(sizes, ranges)
        chosen.append(sizes if wanted in timed or wanted in chosen else wanted)
        gaps = np.minimum(gaps, _distances(points, _octaves(chosen[-1:]))[:, 0])
    return sorted(chosen)


def _corners(ranges: Sequence[range]) -> list[Sizes]:
    """The ends, the highest first: a model is careful outside the sizes that it has seen."""
    ends = [(span[-1], span[0]) for span in ranges]
    corners = list(zip(*ends, strict=True))
    if len(ranges) <= MAX_CORNER_RANGES:
        corners += itertools.product(*ends)
    return list(dict.fromkeys(corners))


def _candidates(ranges: Sequence[range]) -> list[Sizes]:
    """Spread evenly over the ranges' logarithms."""
    low, high = _octaves([tuple(span[end] for span in ranges) for end in (0, -1)])
    drawn = np.rint(2 ** np.random.default_rng(0).uniform(low, high, (CANDIDATES, len(ranges))) - 1)
    return sorted({_within(tuple(map(int, sizes)), ranges) for sizes in drawn})


def _disagreement(points: np.ndarray, timed: Mapping[Sizes, Times]) -> np.ndarray:
    """For each point, what the two nearest timed sizes lose by each other's winner."""
    times = {sizes: own for sizes, own in sorted(timed.items()) if own}
    if len(times) < 2:
        return np.zeros(len(points))
    results = list(times.values())
    nearest = _distances(points, _octaves(list(times))).argsort(axis=1, kind="stable")[:, :2]
    pairs, which = np.unique(nearest, axis=0, return_inverse=True)
    return np.array([(_loss(results[a], results[b]) + _loss(results[b], results[a])) / 2 for a, b in pairs])[which]


def _loss(here: Times, there: Times) -> float:
    winner = min(there, key=there.__getitem__)
    return min(math.log(here[winner] / min(here.values())), MAX_LOSS) if winner in here else UNTIMED_LOSS


def _rounded(sizes: Sizes, ranges: Sequence[range]) -> Sizes:
    steps = [1 << max(size.bit_length() - ROUND_BITS, 0) for size in sizes]
    return _within(tuple((size + step // 2) // step * step for size, step in zip(sizes, steps, strict=True)), ranges)


def _ragged(sizes: Sizes, ranges: Sequence[range]) -> Sizes:
    return _within(tuple(size | 1 for size in sizes), ranges)


def _within(sizes: Sizes, ranges: Sequence[range]) -> Sizes:
    """The nearest sizes that the ranges hold."""
    places = (round((size - span.start) / span.step) for size, span in zip(sizes, ranges, strict=True))
    return tuple(span[min(max(place, 0), len(span) - 1)] for place, span in zip(places, ranges, strict=True))


def _octaves(sizes: Sequence[Sizes]) -> np.ndarray:
    return np.log2(np.array(sizes, float) + 1)


def _distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.linalg.norm(left[:, None] - right, axis=2)
