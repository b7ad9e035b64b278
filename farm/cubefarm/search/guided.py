"""The search of one space: propose the configs that a model expects to gain the most on the best so far."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from cubefarm.search.features import features_of
from cubefarm.search.prior import History, Prior, as_time, representatives, scores
from cubefarm.search.process import Process, expected_gain, fit_stretch
from cubefarm.space import Config, Space

STARTS = 8
WHOLE = 12_000
SAMPLED = 2048
MAX_TRIALS = 192
ROOM = 64
OPINION = 0.5
TRUST = 1.0


class Search:
    """Proposes configs with `ask`, and learns their times from `tell`."""

    def __init__(self, configs: Sequence[Config], prior: Sequence[History] = (), seed: int = 0) -> None:
        self.space = configs if isinstance(configs, Space) else Space(configs)
        self._features = features_of(self.space)
        self._histories = prior
        self._rng = np.random.default_rng(seed)
        self._taken = np.zeros(len(self.space), bool)
        self._left = len(self.space)
        self._times: dict[int, float] = {}
        self._pending: dict[int, None] = {}
        self._process: Process | None = None
        self._refit_at = 0

    @property
    def left(self) -> int:
        return self._left

    @cached_property
    def _prior(self) -> Prior:
        return Prior(self.space, self._histories)

    def ask(self, n: int) -> list[Config]:
        return [self.space[self.propose()] for _ in range(min(n, self._left))]

    def tell(self, config: Config, seconds: float | None) -> None:
        row = self.space.find(config)
        if row is not None:
            self._take(row)
            self._pending.pop(row, None)
            self._times[row] = as_time(seconds)
            self._mean = None

    def propose(self, cheap: Collection[int] = (), discount: float = 1.0) -> int:
        row = next((row for row in self._prior.winners() if not self._taken[row]), None)
        if row is None and not self._prior.samples and len(self._times) < STARTS:
            row = int(self._rng.choice(np.flatnonzero(~self._taken)))
        if row is None:
            if (
                self._process is None
                or self._process.full
                or len(self._times) >= self._refit_at
                or self._taken[self._pool].all()
            ):
                self._refit()
            assert self._process
            if self._mean is None:
                score = dict(zip(self._times, scores(np.array(list(self._times.values()))))) if self._times else {}
                seen = self._process.observed
                targets = np.array([score.get(r, math.nan) for r in self._pool[seen].tolist()])
                mean, self._amplitude = self._process.mean(targets - self._base[seen])
                self._mean = mean + self._base
                self._best = max(score.values(), default=float(self._mean.max()))
            gain = expected_gain(
                self._mean - np.float32(self._best), self._amplitude * np.sqrt(self._process.variance.clip(1e-6))
            )
            if cheap:
                gain[np.isin(self._pool, list(cheap))] /= discount
            gain[self._taken[self._pool]] = -1
            row = int(self._pool[gain.argmax()])
        self._take(row)
        self._pending[row] = None
        return row

    def _take(self, row: int) -> None:
        if self._taken[row]:
            return
        self._taken[row] = True
        self._left -= 1
        if self._process:
            place = int(np.searchsorted(self._pool, row))
            if self._process.full or place == len(self._pool) or self._pool[place] != row:
                self._process = None
            else:
                self._process.observe(place)

    def _refit(self) -> None:
        rows, times = np.array(list(self._times), int), np.array(list(self._times.values()))
        kept = representatives(times, MAX_TRIALS)
        seen = np.array([*rows[kept], *list(self._pending)[-ROOM:]], int)
        if len(self.space) <= WHOLE:
            self._pool = np.arange(len(self.space))
        else:
            self._pool = np.union1d(seen, self._rng.choice(np.flatnonzero(~self._taken), SAMPLED))
        points = self._features.points(self.space.codes[self._pool])
        opinions = self._prior.opinions(points)
        self._base = TRUST * opinions @ self._prior.weights
        points = np.hstack([points, opinions])
        stretch = np.concatenate([self._prior.stretch, OPINION * np.sqrt(self._prior.weights)])
        places = np.searchsorted(self._pool, seen)
        if len(kept) >= STARTS:
            told = places[: len(kept)]
            stretch = fit_stretch([(points[told], scores(times)[kept] - self._base[told])], stretch)
        self._process = Process(points * stretch, places.tolist(), len(seen) + ROOM)
        self._refit_at = len(times) + max(4, len(times) // 4)
        self._mean = None
