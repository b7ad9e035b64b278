"""Writes rows as CSV that a spreadsheet opens as text and numbers."""

import csv
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cubefarm.interchange.rows import Row

_FORMULA_STARTS = "=", "+", "-", "@"


def write_csv(columns: Sequence[str], rows: list[Row], out: Path | None) -> None:
    """To standard output, if `out` is None."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    text = table.getvalue()
    if out is None:
        sys.stdout.write(text)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))  # Excel reads UTF-8 only by its mark


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=repr)
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
