"""Figures and tables as plain text."""

import shutil
import textwrap
from collections.abc import Container, Sequence

_INDENT, _NARROWEST_CELL = "    ", 24
_WIDEST_CALL = 140


def duration(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if seconds >= 0.9995 * s), ("us", 1e-6))
    return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds / 60:.0f} min"


def shortened(call: str) -> str:
    """A recorded launch may have dozens of arguments. A command's `--json` has them all."""
    return call if len(call) <= _WIDEST_CALL else f"{call[: _WIDEST_CALL - 20]} ... {call[-15:]}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """Cells are never wrapped, so that a call can be copied or searched for."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([(c.rjust if n in right else c.ljust)(widths[n]) for n, c in enumerate(row)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def wrapped(text: str, indent: str = "") -> str:
    """A line, broken to fit the terminal if there is one."""
    width = _terminal_width()
    if not width or len(text) <= width:
        return text
    return textwrap.fill(text, width, subsequent_indent=indent[: width - 1], break_on_hyphens=False)


def fitted(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """`aligned`, unless that is wider than the terminal. Then each row's first cell gets a line of its own."""
    width, table = _terminal_width(), aligned(rows, right)
    if not width or all(len(line) <= width for line in table.splitlines()):
        return table
    middle = range(1, len(rows[0]) - 1)
    middles = aligned([row[1:-1] for row in rows], [n - 1 for n in middle if n in right]).split("\n")
    last_starts = len(_INDENT) + max(map(len, middles)) + 2
    lines = []
    for row, cells in zip(rows, middles, strict=True):
        lines.append(wrapped(row[0], "  "))
        if width - last_starts >= _NARROWEST_CELL:
            lines.append(wrapped((_INDENT + cells).ljust(last_starts) + row[-1], " " * last_starts))
        else:
            lines += [wrapped(_INDENT + cells, _INDENT), wrapped(_INDENT + row[-1], _INDENT)]
    return "\n".join(line.rstrip() for line in lines if line.strip())


def _terminal_width() -> int:
    """0 for a file or a pipe, unless COLUMNS is set."""
    return shutil.get_terminal_size((0, 0)).columns
