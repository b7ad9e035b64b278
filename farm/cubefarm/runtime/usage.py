"""Counts one set's hits, and its misses by their reasons."""

from collections.abc import Callable

_MOST_REASONS = 32


class Counter:
    __slots__ = ("calls",)

    def __init__(self) -> None:
        self.calls = 0


class Usage:
    """A reason is put into words only when someone asks, since a miss must stay cheap."""

    def __init__(self) -> None:
        self.hits = Counter()
        self._misses: dict[tuple[str, bool], tuple[Counter, Callable[[], str]]] = {}

    def misses_for(self, name: str, explain: Callable[[], str], predicted: bool = False) -> Counter:
        """`name` is equal for misses that have one explanation."""
        if (name, predicted) not in self._misses and len(self._misses) >= _MOST_REASONS:
            name, explain = "", lambda: "other calls"
        return self._misses.setdefault((name, predicted), (Counter(), explain))[0]

    def summary(self) -> dict:
        reasons: dict[str, int] = {}
        predicted = 0
        for (_, is_predicted), (counter, explain) in list(self._misses.items()):
            if is_predicted:
                predicted += counter.calls
            if counter.calls:
                reason = explain()
                reasons[reason] = reasons.get(reason, 0) + counter.calls
        return {"hits": self.hits.calls, "misses": sum(reasons.values()), "predicted": predicted, "reasons": reasons}
