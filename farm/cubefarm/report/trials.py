"""Which of a call's outcomes a page has room for."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from cubefarm.store.outcomes import Outcome

T = TypeVar("T")


class Trial(NamedTuple):
    seconds: float
    spent: float  # on the call by then, compiling included
    outcome: Outcome


def timed_trials(outcomes: Sequence[Outcome], room: int) -> list[Trial]:
    """In order. Where there are too many: the fastest, those that set a record, and an even sample by rank."""
    spent = accumulate(outcome.cost + outcome.build_cost for outcome in outcomes)
    pairs = zip(outcomes, spent, strict=True)
    trials = [Trial(each.seconds, by_then, each) for each, by_then in pairs if each.seconds and not each.is_estimate]
    if len(trials) <= room:
        return trials
    times = [trial.seconds for trial in trials]
    ranking = sorted(range(len(times)), key=times.__getitem__)
    records = [place for place, best in enumerate(accumulate(times, min)) if times[place] == best]
    kept = {*ranking[: max(room // 20, 2)], *evenly(records, room // 4)}
    kept.update(evenly(ranking, room - len(kept)))
    return [trials[place] for place in sorted(kept)]


def evenly(items: Sequence[T], count: int) -> Sequence[T]:
    """The first and the last are always among them."""
    steps = max(count - 1, 1)
    return items if len(items) <= steps + 1 else [items[n * (len(items) - 1) // steps] for n in range(steps + 1)]
