"""The search of one space: propose the configs that a model expects to gain the most on the best so far."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from cubefarm.search.candidates import draw, shortlist
from cubefarm.search.features import features_of
from cubefarm.search.model import Model
from cubefarm.search.prior import Prior
from cubefarm.search.trials import History, as_time, representatives
from cubefarm.space import Config, Space

STARTS = 4  # outcomes that a cold search needs before it has a model
ALIGNED_STARTS = 8  # proposals of a cold search that favour powers of two
DRAWS = 6  # of which each of those is the best aligned
WHOLE = 5_000  # up to this size, every config is scored
LEADERS = 12  # around which a larger space is scored
MAX_TRIALS = 192  # modelled; keeps a proposal's cost flat however many were told
MAX_PENDING = 64  # modelled; the latest
MAX_CHEAP = 1024  # favoured; the latest
REFIT_AFTER = 4  # further outcomes, or a quarter more if that is later


class Search:
    """Proposes configs with `ask`, and learns their times from `tell`.

    `prior` holds the `(config, seconds)` pairs of each related search, nearest first. Only the order of the times
    within each one matters, so they may come from other shapes and devices.
    """

    def __init__(self, configs: Sequence[Config], prior: Sequence[History] = (), seed: int = 0) -> None:
        self.space = configs if isinstance(configs, Space) else Space(configs)
        self.left = len(self.space)  # configs neither asked nor told
        self.times: dict[int, float] = {}  # by row of the space; infinite for a failure
        self._histories = prior
        self._rng = np.random.default_rng(seed)
        self._taken = np.zeros(len(self.space), bool)
        self._pending: list[int] = []
        self._best = math.inf
        self._model: Model | None = None
        self._refit_at = 0
        self._enumerated = 0  # no row before it is left

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.space, self._histories)

    def ask(self, n: int) -> list[Config]:
        """Up to `n` configs that were neither asked nor told before. Earlier ones need not have been told yet."""
        return [self.space[self.propose()] for _ in range(min(n, self.left))]

    def tell(self, config: Config, seconds: float | None) -> None:
        """Records a time, or None for a failure, asked for or not. A config outside the space is ignored."""
        if (row := self.space.find(config)) is not None:
            self.record(row, seconds)

    def propose(self, cheap: Sequence[int] = (), price: float = 1.0) -> int:
        """Asks for one row of the space, while any is left. The rows in `cheap` cost `price`, and the others 1.

        At a price of 0, it is one of those.
        """
        free = np.array(cheap, int)
        free = free[~self._taken[free]][-MAX_CHEAP:]
        row = next((row for row in self.prior.winners if not self._taken[row]), None)
        if row is None:
            informed = self.prior.samples or (len(self.times) >= STARTS and self._best < math.inf)
            row = self._most_promising(free, price) if informed else self._start(free)
        self._take(row)
        self._pending.append(row)
        return row

    def any_left(self, rows: Iterable[int]) -> bool:
        return any(not self._taken[row] for row in rows)

    def propose_next(self) -> int:
        """Asks for the first row left. Where every row will be tried, a model would only cost time."""
        while self._taken[self._enumerated]:
            self._enumerated += 1
        self.rest()
        self._take(self._enumerated)
        return self._enumerated

    def record(self, row: int, seconds: float | None) -> None:
        """Tells the outcome of one row of the space."""
        if row in self._pending:
            self._pending.remove(row)
        self.times[row] = time = as_time(seconds)
        # A shortlist surrounds the leaders of its day, and has to follow a new one.
        if len(self.times) >= self._refit_at or (time < self._best and len(self.space) > WHOLE):
            self._model = None
        self._best = min(self._best, time)
        self._take(row)
        if self._model:
            self._model.times_changed()

    def rest(self) -> None:
        """Frees the model's memory. The next proposal fits it again."""
        if self._model:
            self._model = self.prior.last_asked = None

    def _take(self, row: int) -> None:
        if not self._taken[row]:
            self._taken[row] = True
            self.left -= 1
            if self._model and not self._model.observe(row):
                self._model = None

    def _start(self, cheap: np.ndarray) -> int:
        count = DRAWS if len(self.space) - self.left < ALIGNED_STARTS else 1
        rows = self._rng.choice(cheap, count) if len(cheap) else draw(self._taken, count, self._rng)
        return int(rows[features_of(self.space).misaligned(self.space.codes[rows]).argmin()])

    def _most_promising(self, cheap: np.ndarray, price: float) -> int:
        if self._model is None or self._taken[self._model.pool].all():
            self._model = self._fit(cheap)
        pool, gains = self._model.pool, self._model.gains(self.times)
        if len(cheap) and price:
            gains[np.isin(pool, cheap)] /= price
        elif len(cheap):
            gains[~np.isin(pool, cheap)] = -0.5
        gains[self._taken[pool]] = -1
        return int(pool[gains.argmax()])

    def _fit(self, cheap: np.ndarray) -> Model:
        rows = list(self.times)
        kept = [rows[at] for at in representatives(np.array(list(self.times.values())), MAX_TRIALS)]
        pending = self._pending[-MAX_PENDING:]
        if len(self.space) <= WHOLE:
            pool = np.arange(len(self.space))
        else:
            leaders = [*kept, *self.prior.winners][:LEADERS]
            listed = shortlist(self.space, self._taken, leaders, self._rng)
            pool = np.unique(np.concatenate([listed, cheap, np.array(kept + pending, int)]))
        self._refit_at = len(rows) + max(REFIT_AFTER, len(rows) // 4)
        return Model(self.space, self.prior, pool, {row: self.times[row] for row in kept}, pending)
