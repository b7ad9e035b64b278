"""Turns the unpacked records of format version 1 into those of the present version."""

from typing import Any

from cubefarm.store.codec import typed
from cubefarm.store.entries import Entry

VERSION_1 = "version 1: "  # starts the code version of its outcomes, whose fingerprints followed other rules
_TWIN = 6  # the place of an outcome's flag for a time that was borrowed from a like variant


def entry_of(fields: Any) -> Entry:
    """Its choices never met today's checks, so each stands only as the default."""
    choices = tuple((*choice[:7], (), None, True) for choice in fields[5])
    return typed(Entry, (*fields[:5], choices, *fields[6:11]))


def record_of(kind: str, fields: Any) -> tuple[str, Any]:
    """Of a journal."""
    if kind == "batch":
        versions = {name: VERSION_1 + version for name, version in dict.items(fields[5])}
        outcomes = [(*outcome[:_TWIN], *outcome[_TWIN + 1 :]) for outcome in fields[7]]
        return kind, (*fields[:5], versions, fields[6], outcomes, *fields[8:])
    if kind == "verdict":
        return "result", (*fields[:5], fields[5] and entry_of(fields[5]), *fields[6:])
    return kind, fields
