"""A model as a cache stores it, and the order in which it puts the variants for a call."""

from typing import NamedTuple

import numpy as np

from cubefarm.predict.forest import Forest, ForestScorer
from cubefarm.predict.neighbours import Neighbours, Opinion
from cubefarm.predict.timings import NamedConfig, Shape

DOUBT = 0.2  # weighs on a variant that nearby calls did not time: they saw no promise in it, or it refused them
SHORTLIST = 40  # of the neighbours' favourites, which the forest then scores

# To go before the default, a variant must have beaten it nearby by a margin that grows with the doubt.
MARGIN = 0.02
MARGIN_AN_OCTAVE_AWAY = 0.04
MARGIN_AN_OCTAVE_OUTSIDE = 0.1
FAR_OUTSIDE = 3.0  # octaves beyond the swept sizes, past which nothing is predicted


class Model(NamedTuple):
    """The timings of one set on one kind of device, boiled down."""

    variants: tuple[NamedConfig, ...]
    shapes: tuple[Shape, ...]
    losses: bytes  # u2 [shape, variant and then the default]
    forest: Forest | None
    forest_share: float  # of a variant's score; the neighbours have the rest


class Regret(NamedTuple):
    """On held-out calls, the geometric mean of a choice's time over the best that was found, less one."""

    model: float
    default: float
    calls: int
    beats_default: bool  # by more than chance would


class Ranking(NamedTuple):
    """Places among a model's variants, the fastest first."""

    order: list[int]  # all of them
    safe: list[int]  # those that should beat the default
    is_far: bool  # outside the swept sizes; then none is safe


class Ranker:
    """A model, unpacked. Raises ValueError, now or later IndexError, if the model is damaged."""

    def __init__(self, model: Model) -> None:
        count = len(model.variants)
        losses = np.frombuffer(model.losses, "<u2").reshape(len(model.shapes), count + 1)
        self._neighbours = Neighbours(model.shapes, losses)
        self._forest = ForestScorer(model.forest, count) if model.forest else None
        self._share = model.forest_share

    def rank(self, shape: Shape, was_held_out: bool = False) -> Ranking:
        """A call that was held out lies within the swept sizes, even if it is the smallest or the largest."""
        opinion = self._neighbours.opinion(shape)
        if was_held_out:
            opinion = opinion._replace(outside=0.0)
        scores = opinion.loss + DOUBT * opinion.untimed / (1 + DOUBT - opinion.untimed)  # 1 if none timed it
        order = (-opinion.promise if self._forest else scores).argsort(kind="stable")
        is_far = opinion.outside > FAR_OUTSIDE
        if self._forest:
            best = order[:SHORTLIST]
            blend = self._share * self._forest.losses(shape, best) + (1 - self._share) * scores[best]
            order[:SHORTLIST] = best[blend.argsort(kind="stable")]
        safe = [] if is_far else order[_beats_default(opinion)[order]].tolist()
        return Ranking(order.tolist(), safe, is_far)


def _beats_default(opinion: Opinion) -> np.ndarray:
    margin = MARGIN + MARGIN_AN_OCTAVE_OUTSIDE * opinion.outside + MARGIN_AN_OCTAVE_AWAY * opinion.distance
    return opinion.advantage > margin
