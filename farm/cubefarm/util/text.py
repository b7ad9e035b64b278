"""Figures and tables as plain text."""

from collections.abc import Container, Sequence


def duration(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if seconds >= 0.9995 * s), ("us", 1e-6))
    return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds / 60:.0f} min"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """Cells are never wrapped, so that a call can be copied or searched for."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([(c.rjust if n in right else c.ljust)(widths[n]) for n, c in enumerate(row)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)
