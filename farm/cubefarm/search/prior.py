"""What related searches say about a space."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from cubefarm.search.features import features_of
from cubefarm.search.process import Sample, fit_stretch, predict
from cubefarm.space import Config, Space

History = Iterable[tuple[Config, float | None]]

MAX_TRIALS = 160  # modelled of each related search
MAX_SEARCHES = 8
LEADERS = 4  # of each related search, kept as candidates however large the space is
DECAY = 0.8  # the weight of a related search, relative to the one before it


def as_time(seconds: float | None) -> float:
    """A failure sorts last."""
    return math.inf if seconds is None or math.isnan(seconds) else seconds


def scores(times: np.ndarray) -> np.ndarray:
    """Standardised ranks, higher for faster. Unlike times, they give a cliff or a failure no undue weight."""
    ordered = np.sort(times)
    ranks = (np.searchsorted(ordered, times, "left") + np.searchsorted(ordered, times, "right")) / (2 * len(times))
    values = -ranks
    return (values - values.mean()) / (values.std() or 1)


def representatives(times: np.ndarray, count: int) -> np.ndarray:
    """The places of at most `count` times, fastest first: the fastest half as many, and an even sample of the rest."""
    order = np.argsort(times, kind="stable")
    if len(order) <= count:
        return order
    half = count // 2
    return np.concatenate([order[:half], order[np.linspace(half, len(order) - 1, count - half).astype(int)]])


class Prior:
    """A model of each related search that has a success and shares a parameter with the space."""

    def __init__(self, space: Space, histories: Sequence[History]) -> None:
        features = features_of(space)
        self.samples: list[Sample] = []
        self.leaders: list[list[int]] = []  # for each search, its fastest configs that are in the space
        for history in histories:
            trials = list(history)
            times = np.array([as_time(seconds) for _, seconds in trials])
            projected = {int(at): features.project(trials[at][0]) for at in representatives(times, MAX_TRIALS)}
            kept = [at for at, codes in projected.items() if codes is not None]
            if not np.isfinite(times[kept]).any():
                continue
            self.samples.append((features.points(np.array([projected[at] for at in kept])), scores(times)[kept]))
            rows = (space.find(trials[at][0]) for at in kept[:LEADERS] if times[at] < math.inf)
            self.leaders.append([row for row in rows if row is not None])
            if len(self.samples) == MAX_SEARCHES:
                break
        self.stretch = fit_stretch(self.samples, np.ones(features.width, np.float32))
        weights = DECAY ** np.arange(len(self.samples), dtype=np.float32)
        self.weights = weights / weights.sum()

    def winners(self) -> list[int]:
        return list(dict.fromkeys(rows[0] for rows in self.leaders if rows))

    def opinions(self, points: np.ndarray) -> np.ndarray:
        """The score that each related search (a column) predicts for each point."""
        stretched = points * self.stretch
        columns = [predict((own * self.stretch, targets), stretched) for own, targets in self.samples]
        return np.array(columns, np.float32).reshape(len(columns), len(points)).T
