"""How two caches differ, as a table for a terminal."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from cubefarm.store.cache import latest_entries
from cubefarm.store.entries import Entry
from cubefarm.util.text import duration, fitted, shortened, wrapped

_HEADINGS = "call", "change", "old time", "new time", "speed", "choice"
_VALUES_NAME = re.compile(r'values="\w+"\)$')


def changes_table(old_entries: Iterable[Entry], new_entries: Iterable[Entry]) -> str:
    old, new = _by_subject(old_entries), _by_subject(new_entries)
    counts: Counter[str] = Counter()
    by_device = defaultdict(list)
    for subject, entry in (old | new).items():
        before, after = old.get(subject), new.get(subject)
        change = _change(before, after)
        counts[change] += 1
        if change != "same":
            by_device[entry.device].append([shortened(entry.call), change, *_cells(before, after)])
    tables = [
        f"{wrapped(str(device))}\n{fitted([_HEADINGS, *rows], right=(2, 3, 4))}"
        for device, rows in sorted(by_device.items())
    ]
    if not tables:
        return "The choices are the same."
    return "\n\n".join([*tables, wrapped(", ".join(f"{count} {change}" for change, count in counts.items()) + ".")])


def _by_subject(entries: Iterable[Entry]) -> dict[tuple, Entry]:
    """A call that was recorded again, with other values, is still the same call if its key is."""
    found: dict[tuple, Entry] = {}
    for entry in latest_entries(entries):
        subject = _subject(entry)
        if subject not in found or entry.measured > found[subject].measured:
            found[subject] = entry
    return found


def _subject(entry: Entry) -> tuple:
    nameless = _VALUES_NAME.sub("", entry.call)
    return nameless, entry.device, None if nameless == entry.call else entry.key


def _change(before: Entry | None, after: Entry | None) -> str:
    if not before:
        return "added"
    if not after:
        return "removed"
    old, new = before.choices[0], after.choices[0]
    if old.variant != new.variant:
        return "changed"
    return "same" if old.fingerprint == new.fingerprint else "edited"


def _cells(before: Entry | None, after: Entry | None) -> list[str]:
    times = [duration(entry.choices[0].seconds) if entry else "-" for entry in (before, after)]
    speed = after.times_as_fast_as(before.choices[0].seconds) if before and after else None
    variants = dict.fromkeys(str(entry.choices[0].variant) for entry in (before, after) if entry)
    return [*times, f"{speed:.2f}x" if speed else "-", " -> ".join(variants)]
