"""Entries as text for a terminal."""

from collections.abc import Iterable, Sequence

from cubefarm.cache import Entry


def duration(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if seconds >= 0.9995 * s), ("us", 1e-6))
    return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds / 60:.0f} min"


def gain(entry: Entry) -> float | None:
    """Over the default variant."""
    return entry.default_seconds and entry.default_seconds / entry.choices[0].seconds


def aligned(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> str:
    """Cells are never wrapped, so that a call can be copied or searched for."""
    widths, right = [max(map(len, column)) for column in zip(*rows, strict=True)], set(right)
    cells = ([(c.rjust if n in right else c.ljust)(widths[n]) for n, c in enumerate(row)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)


def choices_table(entries: Sequence[Entry]) -> str:
    parts = []
    for device in sorted({entry.device for entry in entries}):
        rows = [("call", "time", "spread", "gain", "choice")]
        for entry in (entry for entry in entries if entry.device == device):
            winner, times = entry.choices[0], gain(entry)
            figures = duration(winner.seconds), f"{winner.spread:.1%}", f"{times:.2f}x" if times else "-"
            rows.append((entry.call, *figures, str(winner.variant)))
            caches = entry.caches
        parts.append(f"{device}, {caches} caches; gain is over the default variant\n{aligned(rows, (1, 2, 3))}")
    return "\n\n".join(parts)
