"""The page's data. web/model.js reads it. Counts are exact; lists of outcomes are sampled to keep it small."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from cubefarm.declare.tunable import Variant
from cubefarm.measure.sampling import TIE
from cubefarm.report.timeline import Span, Timeline
from cubefarm.report.trials import evenly, timed_trials
from cubefarm.store.entries import Entry
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Batch, CallResult, Metrics, Outcome, Status, Subject, current_outcomes
from cubefarm.util.text import figure

MAX_OUTCOMES = 120_000  # shared among the calls
_MIN_ROOM, _MAX_ROOM = 8, 2_000  # for one call's outcomes
_MESSAGE_CHARACTERS = 300_000  # for each status of each tunable, so that a common failure never hides a rare one
_DOUBTFUL_SPREAD = 0.3


class _Numbering(dict):
    """Gives each distinct value a number, so that the page holds it once."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


def page_contents(entries: Sequence[Entry], journal: Journal | None) -> dict[str, Any]:
    chosen = {(entry.call, entry.device): entry for entry in entries}
    subjects = list(dict.fromkeys([*chosen, *(journal.subjects() if journal else [])]))
    writer = _CallWriter(room=min(max(MAX_OUTCOMES // max(len(subjects), 1), _MIN_ROOM), _MAX_ROOM))
    timeline = Timeline(journal.sweeps.values() if journal else ())

    def batches(place: int) -> Iterator[Batch]:
        for batch in journal.batches(subjects[place]) if journal else ():
            if batch.end > batch.start:  # else it only files older timings anew
                timeline.add(batch.worker, Span(batch.start, batch.end, place, batch.final))
            yield batch

    verdicts = journal.results if journal else {}
    calls = [
        writer.call(subject, chosen.get(subject), verdicts.get(subject), current_outcomes(batches(place)))
        for place, subject in enumerate(subjects)
    ]
    return {
        "measured": max((entry.measured for entry in entries), default=None),
        "tie": TIE,
        "calls": calls,
        "texts": list(writer.texts),
        "families": list(writer.families),
        "variants": list(writer.variants),
        "timeline": timeline.contents(),
    }


class _CallWriter:
    def __init__(self, room: int) -> None:
        self._room = room
        self.texts, self.families, self.variants = _Numbering(), _Numbering(), _Numbering()
        self._characters: Counter[tuple[str, str]] = Counter()

    def call(self, subject: Subject, entry: Entry | None, verdict: CallResult | None, outcomes: list[Outcome]) -> dict:
        failed = defaultdict(list)
        for outcome in outcomes:
            if outcome.status != Status.OK:
                failed[outcome.tunable, outcome.status].append(outcome)
        failures = sum(map(len, failed.values()))
        # Failures and timings share the room in proportion, so that if all fit, all are kept.
        failure_room = self._room * failures // max(len(outcomes), 1)
        trials = timed_trials(outcomes, max(self._room - failure_room, _MIN_ROOM))
        return {
            "text": subject[0],
            "device": self.texts[str(subject[1])],
            **(self._entry(entry, outcomes) if entry else {}),
            "error": self.texts[verdict.error] if verdict and verdict.error and not entry else None,
            "notes": [self.texts[note] for note in verdict.notes] if verdict else [],
            "timed": len(outcomes) - failures,
            "trials": [(self._variant(t.outcome.variant), _micro(t.seconds), _short(t.spent)) for t in trials],
            "failures": [self._failures(alike, failure_room * len(alike) // failures) for alike in failed.values()],
        }

    def _entry(self, entry: Entry, outcomes: list[Outcome]) -> dict[str, Any]:
        searched = {outcome.seconds for outcome in outcomes}  # a choice that missed the final keeps such a time
        choices = [
            (self._variant(c.variant), _micro(c.seconds), _short(c.spread), c.serves_key, c.seconds not in searched)
            for c in entry.choices
        ]
        return {
            "choices": choices,
            "metrics": [_metrics_text(choice.metrics) for choice in entry.choices],
            "doubt": _doubt(entry),
            "cutShort": not entry.searched,
            "default": _micro(entry.default_seconds),
            "reference": _micro(entry.reference_seconds),
            "caches": entry.caches,
        }

    def _failures(self, alike: list[Outcome], room: int) -> tuple[str, int, list]:
        cases = [(self._variant(outcome.variant), self._message(outcome)) for outcome in evenly(alike, room)]
        return alike[0].status, len(alike), cases

    def _message(self, outcome: Outcome) -> int | None:
        """Whole, or not at all."""
        message = "\n\n".join(filter(None, [outcome.message, outcome.details]))
        if message not in self.texts:
            if self._characters[outcome.tunable, outcome.status] > _MESSAGE_CHARACTERS:
                return None
            self._characters[outcome.tunable, outcome.status] += len(message)
        return self.texts[message]

    def _variant(self, variant: Variant) -> int:
        family = self.families[variant.tunable, *variant.config]
        return self.variants[family, *map(str, variant.config.values())]


def _metrics_text(metrics: Metrics) -> str:
    return ", ".join(f"{figure(value)} {name}" for name, value in metrics.items() if value is not None)


def _doubt(entry: Entry) -> str | None:
    """Why its times and gains may be wrong."""
    winner = entry.choices[0]
    default = next((choice for choice in entry.choices if choice.seconds == entry.default_seconds), winner)
    for whose, choice in (("winner's", winner), ("default's", default)):
        if choice.spread > _DOUBTFUL_SPREAD:
            return f"the {whose} spread is {choice.spread:.0%}"
    return "noise left its final unclear" if entry.doubtful else None


def _micro(seconds: float | None) -> float | None:
    return _short(seconds * 1e6) if seconds else None


def _short(number: float) -> float:
    return float(f"{number:.5g}")
