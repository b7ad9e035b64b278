"""Fits a forest by gradient boosting, to tell apart the variants that are nearly the fastest on a call."""

from collections.abc import Iterable, Sequence

import numpy as np

from cubefarm.predict import features as vocabulary
from cubefarm.predict.features import Feature, Formulas, Vocabulary
from cubefarm.predict.forest import LEAF_UNITS, Forest
from cubefarm.predict.timings import NamedConfig, Timings, Trials
from cubefarm.predict.waves import find_waves

MIN_TREES, MAX_TREES, TRIALS_A_TREE = 60, 400, 8
MAX_DEPTH = 6
TOTAL_RATE, MAX_RATE = 28, 0.15  # the learning rate, summed over the trees and of one
SHRINKAGE = 3.0  # trials' worth of belief that a leaf is 0
BINS = 128
OFFERED = 10  # features at each level, drawn with a bias to those that have been of use
SOFT_CAP = 0.4  # a loss past this counts ever less: how slow a loser is does not matter
CONTENTION, LOSER_WEIGHT = 0.1, 0.05  # a trial's weight falls by e with each such loss, down to the least
GROWTH_AT = 16, 48  # the trees before which features are derived from the best so far
GROWN = 2  # counts of tiles that get one more factor
PROVEN = 10  # uses that a feature starts with, if there is evidence for it


def fit_forest(calls: Sequence[Timings], variants: Sequence[NamedConfig], offered: Sequence[int]) -> Forest:
    """Learns from all the variants' times. The forest scores those whose places are `offered`."""
    trials = Trials.of(calls)
    categories = vocabulary.telling_categories([call.shape for call in calls])
    of_calls = np.array([vocabulary.call_columns(call.shape, categories) for call in calls], float).T
    of_variants = vocabulary.variant_columns(variants)
    columns = np.vstack([of_calls[:, trials.call], of_variants[:, trials.variant]])
    booster = Booster(trials, columns, Vocabulary(columns, len(calls[0].shape.sizes), len(of_calls)))
    splits, thresholds, leaves = map(np.array, zip(*booster.trees(), strict=True))
    used, splits = np.unique(splits, return_inverse=True)
    return Forest(
        categories,
        of_variants[:, offered].astype("<f8").tobytes(),
        np.array([booster.features[place].row() for place in used], "<i2").tobytes(),
        booster.depth,
        splits.T.astype("<i2").tobytes(),
        thresholds.T.astype("<f4").tobytes(),
        np.round(leaves * LEAF_UNITS).astype("<i2").tobytes(),
    )


class Booster:
    """One fit in progress: the features on offer, in bins, and each trial's score so far."""

    def __init__(self, trials: Trials, columns: np.ndarray, vocabulary: Vocabulary) -> None:
        self._call, self._columns, self._vocabulary = trials.call, columns, vocabulary
        self._starts = np.flatnonzero(np.diff(trials.call, prepend=-1))
        self._target = SOFT_CAP * np.log1p(trials.loss / SOFT_CAP)
        self._score = np.zeros(len(trials.loss))
        self._rng = np.random.default_rng(0)
        self.depth = int(np.clip(np.log2(len(trials.loss) / 48), 3, MAX_DEPTH))
        self.features: list[Feature] = []
        self._seen: set[bytes] = set()
        self._bins: list[np.ndarray] = []
        self._edges: list[np.ndarray] = []
        self._uses: list[int] = []
        self._gains: list[float] = []
        self._offer(vocabulary.first_features(self._rng))

    def trees(self) -> Iterable[tuple[list[int], list[float], np.ndarray]]:
        """Each tree's features, thresholds and leaves."""
        count = int(np.clip(len(self._score) // TRIALS_A_TREE, MIN_TREES, MAX_TREES))
        for number in range(count):
            errors, weights = self._errors()
            if number in GROWTH_AT:
                self._grow(errors, weights)
            # The first trees look widely, since they decide which features are grown.
            width = 3 * OFFERED if number < GROWTH_AT[-1] else OFFERED
            yield self._tree(errors, weights, min(TOTAL_RATE / count, MAX_RATE), width)

    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Weighted errors, and the weights. A trial matters if it is fast, or is believed to be."""
        believed = self._score - np.minimum.reduceat(self._score, self._starts)[self._call]
        weights = LOSER_WEIGHT + np.exp(-np.minimum(self._target, believed) / CONTENTION)
        weights /= weights.mean()
        errors = self._target - self._score
        # An error that all of a call's variants share changes no choice.
        shared = np.bincount(self._call, weights * errors) / np.bincount(self._call, weights)
        return weights * (errors - shared[self._call]), weights

    def _tree(
        self, errors: np.ndarray, weights: np.ndarray, rate: float, width: int
    ) -> tuple[list[int], list[float], np.ndarray]:
        odds = 2.0 + np.array(self._uses)
        offers = self._rng.choice(len(odds), (self.depth, width), p=odds / odds.sum())
        repeated = np.tile(errors, width), np.tile(weights, width)
        leaf = np.zeros(len(errors), np.intp)
        splits, thresholds = [], []
        for level, offer in enumerate(offers):
            feature, edge = self._best_split(offer, leaf, 1 << level, *repeated)
            leaf = 2 * leaf + (self._bins[feature] > edge)
            splits.append(feature)
            thresholds.append(self._edges[feature][edge])
        size = 1 << self.depth
        values = rate * np.bincount(leaf, errors, size) / (np.bincount(leaf, weights, size) + SHRINKAGE)
        self._score += values[leaf]
        return splits, thresholds, values

    def _best_split(
        self, offer: np.ndarray, leaf: np.ndarray, leaves: int, errors: np.ndarray, weights: np.ndarray
    ) -> tuple[int, int]:
        """The feature and the edge that lower the squared error most, over all the leaves."""
        sizes = np.array([len(self._edges[feature]) for feature in offer])
        ends = np.cumsum(sizes)
        starts = ends - sizes
        # One histogram holds the bins of all the offered features, end to end.
        cells = np.array([self._bins[feature] for feature in offer]) + starts[:, None]
        cells += leaf * ends[-1]
        error, weight = (np.bincount(cells.ravel(), part, leaves * ends[-1]) for part in (errors, weights))
        left_error, all_error = _running_sums(error.reshape(leaves, -1), starts)
        left_weight, all_weight = _running_sums(weight.reshape(leaves, -1), starts)
        left = left_error**2 / (left_weight + SHRINKAGE)
        right = (all_error - left_error) ** 2 / (all_weight - left_weight + SHRINKAGE)
        gains = (left + right).sum(axis=0)
        cell = int(gains.argmax())
        place = int(np.searchsorted(ends, cell, side="right"))
        self._uses[offer[place]] += 1
        self._gains[offer[place]] += gains[cell] - gains[-1]  # the last edge splits nothing off
        return int(offer[place]), cell - int(starts[place])

    def _offer(self, features: Iterable[Feature], uses: int = 0) -> None:
        """Adds those that sort the trials in a new way."""
        for feature in features:
            values = np.nan_to_num(self._values(feature), nan=-np.inf, neginf=-np.inf)
            edges = _edges(values)
            bins = np.searchsorted(edges, values).astype(np.uint8)
            if bins.tobytes() not in self._seen:
                self._seen.add(bins.tobytes())
                self.features.append(feature)
                self._bins.append(bins)
                self._edges.append(edges)
                self._uses.append(uses)
                self._gains.append(0.0)

    def _values(self, feature: Feature) -> np.ndarray:
        return Formulas(np.array([feature.row()])).values(self._columns)[0]

    def _grow(self, errors: np.ndarray, weights: np.ndarray) -> None:
        places = [place for place, feature in enumerate(self.features) if feature.counts_tiles]
        counts = [self.features[place] for place in places]
        for which, units in find_waves([self._values(feature) for feature in counts], errors, weights):
            self._offer([counts[which]._replace(units=units)], PROVEN)
        for place in sorted(places, key=lambda place: -self._gains[place])[:GROWN]:
            self._offer(self._vocabulary.extensions(self.features[place]))


def _running_sums(histogram: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums up to each bin, which restart at each feature; and the total, which all features share."""
    total = histogram.sum(axis=1, keepdims=True) / len(starts)
    histogram[:, starts[1:]] -= total
    return histogram.cumsum(axis=1), total


def _edges(values: np.ndarray) -> np.ndarray:
    """The top of each bin. An edge lies midway between two values, by ratio, so a new size goes with the nearer."""
    distinct = np.unique(values).astype(float)
    low, high = distinct[:-1], distinct[1:]
    with np.errstate(all="ignore"):
        edges = np.where(low > 0, np.sqrt(low * high), low)
    if len(edges) >= BINS:
        quantiles = np.sort(values)[np.arange(1, BINS) * len(values) // BINS]
        edges = np.unique(edges[np.searchsorted(low, quantiles).clip(max=len(edges) - 1)])
    return np.append(edges, np.inf).astype(np.float32)
