"""Says why a call has no tuned choice: its key, the nearest entry, and what differs."""

import math
from contextlib import suppress

from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.resolvers import Query
from cubefarm.store.cache import CorruptCache, Row
from cubefarm.store.entries import Entry

_MOST_COMPARED = 300  # entries; those that share most with the call come first


def why_missed(query: Query) -> str:
    live = query.live
    if live.obstacle:
        return f"{live.obstacle}, which only the default variant is trusted with"
    sentences = [] if live.key is None else [f"its key is {live.key}"]
    with suppress(CorruptCache):
        if entry := _nearest([row for index in query.loaded.indexes(query.op) for row in index.rows], live):
            sentences.append(f"the nearest entry is {entry.call} on {entry.device}")
            sentences.append(query.problems[0] if query.problems else _difference(entry, live))
            if query.unpredicted:
                sentences.append(f"nothing is predicted for it, since {query.unpredicted}")
            return "; ".join(sentences)
    nothing = f"the cache has no entry for {query.op.name}" if query.loaded.cache.sets else "no cache is loaded"
    return "; ".join([*sentences, next(iter(query.problems), nothing)])


def _nearest(rows: list[Row], live: LiveCall) -> Entry | None:
    def unlikeness(row: Row) -> tuple[bool, bool]:
        return row.form != live.call.form, row.key != live.key

    def distance(entry: Entry) -> float:
        pairs = zip(entry.numbers, live.call.numbers, strict=False)
        return sum(abs(math.log2((abs(ours) + 1) / (abs(theirs) + 1))) for ours, theirs in pairs)

    least = min(map(unlikeness, rows), default=None)
    likest = [row for row in rows if unlikeness(row) == least][:_MOST_COMPARED]
    return min((row.entry() for row in likest), key=distance, default=None)


def _difference(entry: Entry, live: LiveCall) -> str:
    if entry.form != live.call.form:
        return f"that was verified on arguments like {entry.form or entry.arguments}, and these are {live.call.form}"
    if live.key is None:
        return "the set has no key, so a choice serves only the call that was swept"
    if entry.key != live.key:
        return f"that has the key {entry.key}{_differing_fields(entry.key or '', live.key)}"
    gaps = (choice.coverage.gap(live.call.numbers) for choice in entry.choices if choice.serves_key and choice.coverage)
    if gap := next(filter(None, gaps), None):
        return f"that has the same key, but {gap}"
    return "that has the same key, but none of its choices was shown right on the key's other calls"


def _differing_fields(theirs: str, ours: str) -> str:
    fields = [key.strip("()").split(", ") for key in (theirs, ours)]
    if len(fields[0]) != len(fields[1]) or len(fields[0]) < 2:
        return ""
    return ", with " + " and ".join(f"{one} for {other}" for one, other in zip(*fields, strict=True) if one != other)
