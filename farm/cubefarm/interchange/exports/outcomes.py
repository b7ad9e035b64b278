"""CSV with a row for each variant that a sweep tried, in the file --out or on standard output."""

from pathlib import Path

import click

from cubefarm.errors import BadInput
from cubefarm.interchange.csv_text import write_csv
from cubefarm.interchange.outcome_rows import FIRST_COLUMNS, outcome_rows, tried_variants
from cubefarm.interchange.rows import Row
from cubefarm.store.journal import JOURNAL_NAME, Journal

OPTIONS: list[click.Option] = []


def read(cache: Path) -> list[Row]:
    if not (path := cache.with_name(JOURNAL_NAME)).is_file():
        raise BadInput(f"outcomes are in a sweep's journal, and there is no {path}: give the sweep's --out folder")
    journal = Journal(path)
    return outcome_rows([tried for subject in journal.subjects() for tried in tried_variants(journal, subject)])


def export(rows: list[Row], out: Path | None) -> None:
    write_csv(list(rows[0]) if rows else FIRST_COLUMNS, rows, out)
