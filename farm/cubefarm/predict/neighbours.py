"""What the swept calls near a call say of each variant, and how far to believe it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cubefarm.predict.features import alignment
from cubefarm.predict.timings import Shape

LOSS_UNITS = 1000  # in a stored loss of 1
UNTIMED = 0xFFFF

# Distances are in octaves: doubling one size is 1.
STEPS = 256  # in an octave. Positions are whole numbers, so that sums do not depend on their order
RAGGED = 0.5  # between an odd size and a multiple of ALIGNED
ALIGNED = 16
OTHER_CATEGORY = 1.0
BLUR = 0.25  # calls nearer than this are equally near
FULL_WEIGHT = 1 << 28

CONTENTION = 0.15  # the loss at which a variant half counts as nearly the fastest
LOSS_AVERSION = 2  # a loss to the default counts this much more than a gain


class Opinion(NamedTuple):
    """The arrays have an element for each variant."""

    loss: np.ndarray  # the mean over the calls that timed it, weighted by nearness
    untimed: np.ndarray  # the share of the weight on calls that did not time it
    promise: np.ndarray  # how often it was nearly the fastest, weighted by nearness
    advantage: np.ndarray  # over the default, as `loss`
    distance: np.ndarray  # to the calls that timed it
    outside: float  # how far the call lies beyond the swept sizes, on the axis where that is most


class Neighbours:
    """`losses` has a row for each shape, with a column for each variant and a last one for the default."""

    def __init__(self, shapes: Sequence[Shape], losses: np.ndarray) -> None:
        axes = list(zip(*(shape.sizes for shape in shapes), strict=True))
        # A size that several arguments share counts once.
        self._scales = np.array([1 / math.sqrt(axes.count(axis)) for axis in axes] * 2)
        self._lowest = [_octaves(min(axis)) for axis in axes]
        self._highest = [_octaves(max(axis)) for axis in axes]
        self._positions = np.array([self._position(shape) for shape in shapes])
        kinds = Counter(frozenset(shape.categories) for shape in shapes)
        self._kinds = list(kinds)
        self._kind = np.array([self._kinds.index(frozenset(shape.categories)) for shape in shapes])
        timed = losses[:, :-1] != UNTIMED
        own, default = losses[:, :-1].astype(float), losses[:, -1:].astype(float)
        lead = (default - own).clip(max=2 * LOSS_UNITS)
        advantage = np.where(lead < 0, LOSS_AVERSION * lead, lead)
        contention = np.ceil(LOSS_UNITS / (1 + np.square(own / (CONTENTION * LOSS_UNITS))))
        self._table = np.hstack([timed, timed * own.clip(max=LOSS_UNITS), timed * contention, timed * advantage])

    def opinion(self, shape: Shape) -> Opinion:
        categories = frozenset(shape.categories)
        unlike = np.array([len(categories - kind) for kind in self._kinds])
        gaps = self._positions - self._position(shape)
        squares = (gaps * gaps).sum(axis=1) / STEPS**2 + OTHER_CATEGORY**2 * unlike[self._kind] + BLUR**2
        least = squares.min()
        nearness = least / squares
        weights = np.ceil(nearness * nearness * FULL_WEIGHT)
        support, loss, promise, advantage = (weights @ self._table).reshape(4, -1)
        support = np.maximum(support, 1)
        distance = np.sqrt(least * np.sqrt(np.maximum(FULL_WEIGHT / support, 1)))
        units = support * LOSS_UNITS
        untimed = 1 - support / weights.sum()
        return Opinion(loss / units, untimed, promise, advantage / units, distance, self._outside(shape))

    def _outside(self, shape: Shape) -> float:
        places = zip(self._lowest, map(_octaves, shape.sizes), self._highest, strict=True)
        return max((max(low - place, place - high, 0) for low, place, high in places), default=0) / STEPS

    def _position(self, shape: Shape) -> np.ndarray:
        aligned = [_octaves(min(alignment(size), ALIGNED)) * RAGGED / math.log2(ALIGNED) for size in shape.sizes]
        return np.rint(self._scales * [*map(_octaves, shape.sizes), *aligned])


def _octaves(size: int) -> int:
    """In steps. 0 lies an octave below 1, and negative numbers mirror the positive."""
    if size == 0:
        return 0
    steps = round(STEPS * (1 + math.log2(abs(size))))
    return steps if size > 0 else -steps
