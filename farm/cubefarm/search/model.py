"""How much each candidate is expected to gain on the best so far, given the trials and the related searches."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cubefarm.search.features import features_of
from cubefarm.search.gaussian import Process, expected_gain, fit_stretch
from cubefarm.search.prior import Prior
from cubefarm.search.trials import scores
from cubefarm.space import Space

ROOM = 64  # observations that a model takes after its fit
TRUST = 0.7  # how much of the related searches' prediction is believed before any trial
FIRMNESS = 1.5  # how many trials that belief is worth
MIN_ODDS = 0.02  # of working, however many failures surround a config
OPINION = 0.7  # how far apart two configs are for each unit by which related searches score them apart
MISALIGNED = 0.3  # the score that a size is expected to lose by not being a power of two


class Model:
    """A Gaussian process on the scores of the trials, over the sorted rows in `pool`.

    Related searches give its prior mean, as far as the trials bear them out, and further coordinates.
    Failures only lower the odds that their neighbours work: as slow times, scattered ones would hide the optimum.
    """

    def __init__(
        self, space: Space, prior: Prior, pool: np.ndarray, times: Mapping[int, float], pending: Sequence[int]
    ) -> None:
        self.pool = pool
        features, codes = features_of(space), space.codes[pool]
        points = features.points(codes)
        opinions = prior.opinions(pool, points)
        points = np.hstack([points, opinions])
        places = np.searchsorted(pool, [*times, *pending])
        seconds = np.array(list(times.values()))
        told, targets = places[: len(times)][seconds < math.inf], scores(seconds[seconds < math.inf])
        trust = _trust(prior.weights, opinions[told], targets)
        penalty = MISALIGNED / 2 if prior.samples else MISALIGNED  # related searches have seen some of it
        self._expected = opinions @ trust - penalty * features.misaligned(codes)
        sample = points[told], targets - self._expected[told]
        stretch = fit_stretch([sample], np.concatenate([prior.stretch, OPINION * np.sqrt(prior.weights)]))
        self._process = Process(points * stretch, places.tolist(), len(places) + ROOM)
        self._margin: np.ndarray | None = None
        self._amplitude = 1.0
        self._odds: np.ndarray | float = 1.0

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
            failed, told = np.isinf(targets), np.isfinite(targets)
            if failed.any():
                failures, _ = self._process.mean(np.where(failed | told, failed, math.nan))
                self._odds = (1 - failures).clip(MIN_ODDS, 1) ** 2  # squared, or whole failing regions get explored
            targets[told], targets[failed] = scores(targets[told]), math.nan
            mean, self._amplitude = self._process.mean(targets - self._expected[observed])
            mean += self._expected
            self._margin = mean - float(targets[told].max() if told.any() else mean.max())
        return self._odds * expected_gain(self._margin, self._amplitude * np.sqrt(self._process.variance.clip(1e-6)))


def _trust(weights: np.ndarray, opinions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How much of each related search's prediction to believe: a ridge regression on the trials so far."""
    start = TRUST * weights
    if len(targets) < 2:
        return start
    centred = opinions - opinions.mean(0)
    shift = np.linalg.solve(centred.T @ centred + np.diag(FIRMNESS / weights), centred.T @ (targets - centred @ start))
    return (start + shift).astype(np.float32)
