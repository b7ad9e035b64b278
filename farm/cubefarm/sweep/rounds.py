"""Sweeps ranges in rounds, each of which chooses its sizes from the timings of those before it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cubefarm.calls.parse import parse_call
from cubefarm.calls.ranged import RangedCall
from cubefarm.calls.spec import Call
from cubefarm.calls.sweep_file import SweepFile
from cubefarm.errors import BadInput
from cubefarm.predict.ranges import Sizes, Times, next_sizes
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Subject, current_outcomes


class Round(NamedTuple):
    calls: list[tuple[str, Call]]  # each after its file and line
    share: float  # of the calls that remain, these included


def rounds(listed: SweepFile, journal: Journal) -> Iterator[Round]:
    """Each must have been swept before the next is asked for."""
    calls, ranged = listed
    chosen = [each.first_sizes() for each in ranged]
    while calls:
        later = sum(each.call_count - len(sizes) for each, sizes in zip(ranged, chosen, strict=True))
        yield Round(calls, len(calls) / (len(calls) + later))
        subjects = _subjects(journal) if later else {}
        calls = []
        for each, sizes in zip(ranged, chosen, strict=True):
            if len(sizes) < each.call_count:
                more = _more_sizes(each, sizes, subjects, journal)
                sizes.extend(more)
                calls += [(each.place, each.call_at(own)) for own in more]


def _more_sizes(
    ranged: RangedCall, chosen: list[Sizes], subjects: dict[Call, Subject], journal: Journal
) -> list[Sizes]:
    """Those that an earlier sweep chose come first, so that sweeping again adds none."""
    known = ranged.among(subjects)
    if earlier := [sizes for sizes in known if sizes not in chosen]:
        return earlier[: ranged.call_count - len(chosen)]
    timed = {sizes: _times(subjects[known[sizes]], journal) if sizes in known else {} for sizes in chosen}
    return next_sizes(list(ranged.ranges.values()), ranged.limit, timed)


def _subjects(journal: Journal) -> dict[Call, Subject]:
    """Each call that has a result, on the device with the most threads."""
    found = {}
    for subject in sorted(journal.results, key=lambda subject: subject[1].threads):
        with suppress(BadInput):
            found[parse_call(subject[0])] = subject
    return found


def _times(subject: Subject, journal: Journal) -> Times:
    outcomes = current_outcomes(journal.batches(subject))
    return {outcome.variant.identity: outcome.seconds for outcome in outcomes if outcome.seconds}
