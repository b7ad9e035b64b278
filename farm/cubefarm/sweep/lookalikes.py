"""Swept calls that an application could not tell apart."""

from collections import defaultdict
from collections.abc import Iterable

from cubefarm.store.entries import Entry


def lookalike_notes(entries: Iterable[Entry]) -> list[str]:
    """One for each group of calls that differ only in their values, their hints or the insides of their objects."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.set_name, entry.device, entry.arguments, entry.form, entry.key, entry.aliases].append(entry)
    notes = {}
    for first, *others in groups.values():
        if others:
            calls = sorted(entry.call for entry in (first, *others))
            notes[calls[0]] = (
                f"An application cannot tell these calls of {first.set_name} apart, so one choice serves them all. "
                "Give the set a `key` that differs between them." + "".join(f"\n  {call}" for call in calls)
            )
    return list(notes.values())
