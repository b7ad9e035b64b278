"""Which of a call's outcomes count, and which of those a page has room for."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from cubefarm.measure.jobs import Outcome
from cubefarm.store.journal import Batch

T = TypeVar("T")


class Trial(NamedTuple):
    seconds: float
    spent: float  # on the call by then, compiling included
    outcome: Outcome


def current_outcomes(batches: Iterable[Batch]) -> list[Outcome]:
    """The last outcome of each variant under its tunable's last stamp, in the order of their first trials."""
    stamps: dict[str, str] = {}
    latest: dict[tuple[str | None, str], Outcome] = {}
    for batch in batches:
        stamps |= batch.stamps
        for outcome in batch.outcomes:
            slot = batch.stamps.get(outcome.tunable), outcome.variant.identity
            if earlier := latest.get(slot):
                outcome = outcome._replace(cost=outcome.cost + earlier.cost + earlier.build_cost)
            latest[slot] = outcome
    return [outcome for (stamp, _), outcome in latest.items() if stamp == stamps.get(outcome.tunable)]


def timed_trials(outcomes: Sequence[Outcome], room: int) -> list[Trial]:
    """In order. Where there are too many: the fastest, those that set a record, and an even sample by rank."""
    spent = accumulate(outcome.cost + outcome.build_cost for outcome in outcomes)
    trials = [Trial(o.seconds, by_then, o) for o, by_then in zip(outcomes, spent, strict=True) if o.seconds]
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
