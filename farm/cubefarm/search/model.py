"""How much each candidate is expected to gain on the best so far, given the trials and the related searches."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cubefarm.search.features import features_of
from cubefarm.search.prior import Prior
from cubefarm.search.process import Process, expected_gain, fit_stretch
from cubefarm.search.trials import scores
from cubefarm.space import Space

ROOM = 64  # observations that a model takes after its fit
TRUST = 0.7  # how much of the related searches' prediction is believed before any trial
OPINION = 0.7  # how far apart two configs are for each unit by which related searches score them apart
MISALIGNED = 0.2  # the score that a size is expected to lose by not being a power of two


class Model:
    """A Gaussian process on the scores of the trials, over the sorted rows in `pool`.

    Related searches give both its mean and further coordinates. Through those it learns which of them to believe,
    and that one which misleads predicts the opposite, or nothing.
    """

    def __init__(
        self, space: Space, prior: Prior, pool: np.ndarray, times: Mapping[int, float], pending: Sequence[int]
    ) -> None:
        self.pool = pool
        features, codes = features_of(space), space.codes[pool]
        points = features.points(codes)
        opinions = prior.opinions(points)
        self._expected = TRUST * opinions @ prior.weights - MISALIGNED * features.misaligned(codes)
        points = np.hstack([points, opinions])
        places = np.searchsorted(pool, [*times, *pending])
        told = places[: len(times)]
        sample = points[told], scores(np.array(list(times.values()))) - self._expected[told]
        stretch = fit_stretch([sample], np.concatenate([prior.stretch, OPINION * np.sqrt(prior.weights)]))
        self._process = Process(points * stretch, places.tolist(), len(places) + ROOM)
        self._margin: np.ndarray | None = None
        self._amplitude = 1.0

    def observe(self, row: int) -> bool:
        """Counts a row as tried. False if this model cannot, and has to be replaced."""
        place = int(np.searchsorted(self.pool, row))
        if self._process.full or row not in self.pool[place : place + 1]:
            return False
        self._process.observe(place)
        return True

    def times_changed(self) -> None:
        self._margin = None

    def gains(self, times: Mapping[int, float]) -> np.ndarray:
        """The expected improvement in score of each row of the pool."""
        if self._margin is None:
            observed = self._process.observed
            targets = np.array([times.get(row, math.nan) for row in self.pool[observed].tolist()])
            told = ~np.isnan(targets)
            targets[told] = scores(targets[told])
            mean, self._amplitude = self._process.mean(targets - self._expected[observed])
            mean += self._expected
            self._margin = mean - float(targets[told].max() if told.any() else mean.max())
        return expected_gain(self._margin, self._amplitude * np.sqrt(self._process.variance.clip(1e-6)))
