"""The policy for one call on one kind of device: which tunable gets the next trial, and when to stop."""

import math
from collections.abc import Mapping, Sequence

from cubefarm.search.guided import Search
from cubefarm.search.stopping import TunableSearch
from cubefarm.search.trials import History
from cubefarm.space import Config, Space


class Exploration:
    """Shares trials among the tunables of a call. It is over when `ask` is empty and every trial has been told.

    `priors` holds each tunable's related searches, nearest first; they are read when it is first considered.
    `built` holds, for each tunable, a list of the configs that need no compiling, to which the caller may append.
    `patience` scales how long it goes on without a gain.
    """

    def __init__(
        self,
        spaces: Mapping[str, Space],
        priors: Mapping[str, Sequence[History]],
        built: Mapping[str, Sequence[Config]],
        *,
        exhaustive: bool = False,
        patience: float = 1.0,
        seed: int = 0,
    ) -> None:
        self._lanes = {
            name: TunableSearch(Search(space, priors.get(name, ()), seed), exhaustive, patience)
            for name, space in spaces.items()
        }
        self._built = built

    def tell(
        self, tunable: str, config: Config, seconds: float | None, cost: float = 0.0, build_cost: float = 0.0
    ) -> None:
        """Records an outcome, asked for or not. The trial took `cost` seconds, and its compiles `build_cost` more."""
        self._lanes[tunable].tell(config, seconds, cost, build_cost, self._lead())

    def ask(self, n: int, insist: bool = False) -> list[tuple[str, Config]]:
        """Up to `n` new trials: fewer if feedback must come first or, unless `insist`, if more is unlikely to pay."""
        for name, lane in self._lanes.items():
            lane.note_built(self._built.get(name, ()))
        lead = self._lead()
        batch: list[tuple[str, Config]] = []
        while len(batch) < n:
            names = [name for name, lane in self._lanes.items() if lane.ready and (insist or lane.worthwhile(lead))]
            if not names:
                break
            name = max(names, key=lambda name: self._lanes[name].promise(lead))
            batch.append((name, self._lanes[name].ask(lead)))
        return batch

    def rest(self) -> None:
        """Frees the models' memory until the next `ask`: under a budget, thousands of calls wait their turn."""
        for lane in self._lanes.values():
            lane.search.rest()

    def promise(self) -> float:
        """The relative gain on the best time to expect from a second of further trials; 0 when none is left."""
        lead = self._lead()
        return max((lane.promise(lead) for lane in self._lanes.values()), default=0.0)

    def _lead(self) -> float:
        return min((lane.best for lane in self._lanes.values()), default=math.inf)
