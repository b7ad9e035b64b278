"""Entries as a table for a terminal."""

from collections import defaultdict
from collections.abc import Iterable

from cubefarm.store.entries import Entry
from cubefarm.util.text import duration, figure, fitted, shortened, wrapped


def choices_table(entries: Iterable[Entry]) -> str:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.device, entry.caches].append(entry)
    return "\n\n".join(
        wrapped(f"{device}, {caches} caches; gain is over the default variant") + f"\n{_table(group)}"
        for (device, caches), group in sorted(groups.items())
    )


def _table(entries: list[Entry]) -> str:
    metrics = list(dict.fromkeys(name for entry in entries for name in entry.choices[0].metrics))
    rows = [["call", "time", "spread", "gain", "over reference", *metrics, "choice"]]
    for entry in entries:
        winner, gains = entry.choices[0], (entry.gain, entry.times_as_fast_as(entry.reference_seconds))
        figures = duration(winner.seconds), f"{winner.spread:.1%}", *(f"{gain:.2f}x" if gain else "-" for gain in gains)
        own = (figure(winner.metrics.get(name)) for name in metrics)
        rows.append([shortened(entry.call), *figures, *own, str(winner.variant) + _remarks(entry)])
    if not any(entry.reference_seconds for entry in entries):
        rows = [row[:4] + row[5:] for row in rows]
    return fitted(rows, right=range(1, len(rows[0]) - 1))


def _remarks(entry: Entry) -> str:
    cut_short = "" if entry.searched else " (search cut short)"
    return cut_short + (" (noisy: the next sweep measures it again)" if entry.doubtful else "")
