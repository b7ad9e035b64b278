"""What related searches say about a space."""

import math
from collections.abc import Sequence

import numpy as np

from cubefarm.search.features import features_of
from cubefarm.search.gaussian import Sample, fit_stretch, predict
from cubefarm.search.trials import History, as_time, representatives, scores
from cubefarm.space import Space

MAX_SEARCHES = 8
MAX_TRIALS = 160  # modelled of each related search
DECAY = 0.8  # the weight of a related search, relative to the one before it


class Prior:
    """A model of each related search that has a success and shares a parameter with the space."""

    def __init__(self, space: Space, histories: Sequence[History]) -> None:
        features = features_of(space)
        self.last_asked: tuple[np.ndarray, np.ndarray] | None = None
        self.samples: list[Sample] = []
        self.winners: list[int] = []  # of each search, its fastest config that is in the space
        for history in histories:
            trials = list(history)
            times = np.array([as_time(seconds) for _, seconds in trials])
            projected = {int(at): features.project(trials[at][0]) for at in representatives(times, MAX_TRIALS)}
            kept = [at for at, codes in projected.items() if codes is not None]
            if not np.isfinite(times[kept]).any():
                continue
            self.samples.append((features.points(np.array([projected[at] for at in kept])), scores(times[kept])))
            rows = (space.find(trials[at][0]) for at in kept if times[at] < math.inf)
            if (winner := next((row for row in rows if row is not None), None)) is not None:
                self.winners.append(winner)
            if len(self.samples) == MAX_SEARCHES:
                break
        self.size = sum(len(targets) for _, targets in self.samples)
        self.stretch = fit_stretch(self.samples, np.ones(features.width, np.float32))
        weights = DECAY ** np.arange(len(self.samples), dtype=np.float32)
        self.weights = weights / weights.sum()

    def opinions(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The score that each related search (a column) predicts for each row of the space, given their points."""
        if not self.last_asked or not np.array_equal(self.last_asked[0], rows):  # half the cost of a refit
            self.last_asked = rows, self._predicted(points)
        return self.last_asked[1]

    def _predicted(self, points: np.ndarray) -> np.ndarray:
        stretched = points * self.stretch
        columns = [predict((own * self.stretch, targets), stretched) for own, targets in self.samples]
        return np.array(columns, np.float32).reshape(len(columns), len(points)).T
