"""Puts failed outcomes into words."""

import re
from collections import Counter, defaultdict

from cubefarm.store.outcomes import CallResult, Outcome, Status

_NUMBER = re.compile(r"(?<![A-Za-z_\d])-?\d[\d.,e+-]*")
_AUDITED = re.compile(r"/.+?:\d+: \w+( \w+=.*?)?: ")  # a place and a variant, whose numbers matter


def without_numbers(message: str) -> str:
    """Equal for messages that differ only in their numbers."""
    return _NUMBER.sub("", message)


def audit(outcomes: list[Outcome], place: str) -> list[str]:
    """A line for each variant that is at fault, and one for each kind of compile error, after the code's place."""
    each = [line for outcome in outcomes if outcome.is_fault for line in summary([outcome])]
    return [f"{place}: {line}" for line in (*each, *summary([outcome for outcome in outcomes if not outcome.is_fault]))]


def summary(outcomes: list[Outcome]) -> list[str]:
    """A line for each kind of fault of each tunable."""
    groups = defaultdict(list)
    for outcome in outcomes:
        if outcome.has_failed:
            groups[outcome.tunable, outcome.status, _pattern(outcome)].append(outcome)
    return [
        f"{first.variant}{f' (and {len(others)} more)' if others else ''}: {first.status}: {_headline(first)}"
        for first, *others in groups.values()
    ]


def grouped_notes(results: list[CallResult]) -> dict[str, list[str]]:
    """The calls of each note. Of notes that differ only in their numbers, the first stands for all."""
    groups: dict[str, tuple[str, dict[str, None]]] = {}
    for result in results:
        for note in result.notes:
            subject = audited[0] if (audited := _AUDITED.match(note)) else ""
            groups.setdefault(subject + without_numbers(note), (note, {}))[1][result.call] = None
    return {note: list(calls) for note, calls in groups.values()}


def why_no_choice(outcomes: list[Outcome]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(o.status for o in outcomes).most_common())
    errors = [outcome for outcome in outcomes if outcome.status != Status.UNSUPPORTED] or outcomes
    commonest = Counter(map(_pattern, errors)).most_common(1)[0][0]
    example = next(outcome for outcome in errors if _pattern(outcome) == commonest)
    return f"no variant works ({counts}). The commonest error, from {example.variant}:\n{example.message}"


def _headline(outcome: Outcome) -> str:
    first, *rest = outcome.message.splitlines() or [""]
    if outcome.status != Status.COMPILE_ERROR:
        return first[:300]
    # A C++ compiler marks its cause. The kernel language and Triton give the place first, and the cause last.
    marked = next((line for line in (first, *rest) if "error" in line), None)
    return (marked or ": ".join([first, *map(str.strip, rest[-1:])]))[:300]


def _pattern(outcome: Outcome) -> str:
    return without_numbers(_headline(outcome))
