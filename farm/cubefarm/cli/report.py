"""The command that writes the HTML report."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cubefarm.cache import Cache
from cubefarm.cli.caches import FILE, latest_entries
from cubefarm.cli.interchange import refuse_overwriting
from cubefarm.errors import BadInput

if TYPE_CHECKING:
    from cubefarm.sweep.folder import Folder

REPORT_NAME = "report.html"
_QUICK_BYTES = 2 << 20  # of a journal and a cache's entries, whose report takes under 0.3 s


@click.command()
@click.argument("path", type=FILE)
@click.option("--out", type=FILE, help="The file to write.  [default: report.html in the folder, or CACHE.html]")
def report(path: Path, out: Path | None) -> None:
    """Write one HTML page on a sweep's folder, or on a cache."""
    from cubefarm.report.page import write_report
    from cubefarm.sweep.folder import CACHE_NAME, JOURNAL_NAME
    from cubefarm.sweep.journal import Journal

    if not path.is_dir():
        cache, journal, out = Cache.read(path), None, out or path.with_suffix(".html")
    elif (path / JOURNAL_NAME).exists() or (path / CACHE_NAME).exists():
        # It takes no lock, so that a sweep can be looked at while it runs.
        journal, out = Journal(path / JOURNAL_NAME), out or path / REPORT_NAME
        cache = journal.cache(Cache.read(path / CACHE_NAME) if (path / CACHE_NAME).exists() else Cache())
    else:
        raise BadInput(f"{path} has neither {JOURNAL_NAME} nor {CACHE_NAME}: give the folder that a sweep wrote")
    if out.is_dir():
        out /= REPORT_NAME
    for source in (path, path / CACHE_NAME, path / JOURNAL_NAME):
        refuse_overwriting(source, out)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_report(out, latest_entries(cache), journal)
    print(f"Wrote {out}")


def write_sweep_report(results: "Folder", measured: bool, in_a_hurry: bool = False) -> None:
    from cubefarm.report.page import write_report

    path, journal = results.path / REPORT_NAME, results.journal
    size = journal.path.stat().st_size + sum(map(len, results.earlier.sets.values()))
    if (measured or not path.exists()) and not (in_a_hurry and size > _QUICK_BYTES):
        write_report(path, latest_entries(journal.cache(results.earlier)), journal)
