"""Every variant that a sweep tried, as flat rows: from `cf.sweep`, and in the export of outcomes."""

from collections.abc import Iterable
from typing import NamedTuple

from cubefarm.interchange.rows import Row, microseconds
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Metrics, Outcome, Subject, current_metrics, current_outcomes

FIRST_COLUMNS = "call", "device", "tunable", "status", "time_us", "spread", "winner"
_RESOURCES = "registers", "spill_bytes", "shared_bytes"
_LAST_COLUMNS = "message", "details"


class Tried(NamedTuple):
    subject: Subject
    outcome: Outcome
    is_winner: bool
    metrics: Metrics


def tried_variants(journal: Journal, subject: Subject) -> list[Tried]:
    """In the order of their trials. A choice has the time that the cache has for it, which is the closer look."""
    batches = list(journal.batches(subject))
    metrics, result = current_metrics(batches), journal.results.get(subject)
    choices = result.entry.choices if result and result.entry else ()
    chosen = {choice.variant.identity: choice for choice in choices}
    found = []
    for outcome in current_outcomes(batches):
        if outcome.seconds and (choice := chosen.get(outcome.variant.identity)):
            final = outcome._replace(seconds=choice.seconds, spread=choice.spread)
            found.append(Tried(subject, final, choice is choices[0], choice.metrics))
        else:
            found.append(Tried(subject, outcome, False, metrics.get(outcome.seconds or 0.0, {})))
    return found


def outcome_rows(tried: list[Tried]) -> list[Row]:
    """All have the same keys, with None for what does not apply."""
    resources = _RESOURCES if any(each.outcome.resources for each in tried) else ()
    taken = {*FIRST_COLUMNS, *resources, *_LAST_COLUMNS}
    parameters = _columns((name for each in tried for name in each.outcome.config), "parameter", taken)
    metrics = _columns((name for each in tried for name in each.metrics), "metric", taken | set(parameters.values()))
    return [
        {
            "call": call,
            "device": str(device),
            "tunable": outcome.tunable,
            "status": outcome.status,
            "time_us": microseconds(outcome.seconds),
            "spread": round(outcome.spread, 4) if outcome.seconds else None,
            "winner": is_winner,
            **{column: outcome.config.get(name) for name, column in parameters.items()},
            **{column: figures.get(name) for name, column in metrics.items()},
            **{name: getattr(outcome.resources, name, None) for name in resources},
            "message": outcome.message,
            "details": outcome.details,
        }
        for (call, device), outcome, is_winner, figures in tried
    ]


def _columns(names: Iterable[str], kind: str, taken: set[str]) -> dict[str, str]:
    """A name that another column has gets its kind in front."""
    return {name: f"{kind} {name}" if name in taken else name for name in dict.fromkeys(names)}
