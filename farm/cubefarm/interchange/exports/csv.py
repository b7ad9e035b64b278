"""A row for each call and device, in the file --out or on standard output."""

from pathlib import Path

import click

from cubefarm.interchange.csv_text import write_csv
from cubefarm.interchange.rows import Row

OPTIONS: list[click.Option] = []

_COLUMNS = "op", "call", "device", "tunable", "config", "time_us", "spread", "default_us", "reference_us", "caches"


def export(rows: list[Row], out: Path | None) -> None:
    flat = [
        row | {f"metric {name}" if name in row else name: value for name, value in row["metrics"].items()}
        for row in rows
    ]
    metrics = (name for row, with_metrics in zip(rows, flat, strict=True) for name in with_metrics if name not in row)
    write_csv([*_COLUMNS, *dict.fromkeys(metrics)], flat, out)
