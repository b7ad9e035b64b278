"""The policy for one call on one kind of device: which tunable gets the next trial, and when to stop."""

import math
from collections.abc import Mapping, Sequence

from cubefarm.search.guided import Search
from cubefarm.search.prior import History
from cubefarm.space import Config, Space


class Exploration:
    def __init__(
        self,
        spaces: Mapping[str, Space],
        priors: Mapping[str, Sequence[History]],
        built: Mapping[str, Sequence[Config]],
        *,
        exhaustive: bool = False,
        seed: int = 0,
    ) -> None:
        self._searches = {name: Search(space, priors.get(name, ()), seed) for name, space in spaces.items()}
        self._exhaustive = exhaustive
        self._patience = {name: 8 if priors.get(name) else 24 for name in spaces}
        self._stale = dict.fromkeys(spaces, 0)
        self._best = dict.fromkeys(spaces, math.inf)

    def tell(
        self, tunable: str, config: Config, seconds: float | None, cost: float = 0.0, build_cost: float = 0.0
    ) -> None:
        self._searches[tunable].tell(config, seconds)
        if seconds is not None and seconds < 0.98 * self._best[tunable]:
            self._best[tunable], self._stale[tunable] = seconds, 0

    def ask(self, n: int, insist: bool = False) -> list[tuple[str, Config]]:
        batch: list[tuple[str, Config]] = []
        for name, search in list(self._searches.items()) * n:
            wanted = insist or self._exhaustive or len(search.space) <= 16 or self._stale[name] < self._patience[name]
            if len(batch) < n and search.left and wanted:
                batch.append((name, search.ask(1)[0]))
                self._stale[name] += 1
        return batch

    def promise(self) -> float:
        return max((1 / (1 + self._stale[name]) for name, s in self._searches.items() if s.left), default=0.0)
