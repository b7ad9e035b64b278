"""`cubefarm report`."""

from pathlib import Path

import click

from cubefarm.cli.options import PATH, refuse_overwriting
from cubefarm.errors import BadInput
from cubefarm.store.cache import CACHE_NAME, Cache, latest_entries


@click.command()
@click.argument("path", type=PATH)
@click.option("--out", type=PATH, help="The file to write.  [default: report.html in the folder, or CACHE.html]")
def report(path: Path, out: Path | None) -> None:
    """Write one HTML page on a sweep's folder, or on a cache."""
    from cubefarm.report.page import REPORT_NAME, write_report
    from cubefarm.store.folder import Folder
    from cubefarm.store.journal import JOURNAL_NAME

    sources = path / CACHE_NAME, path / JOURNAL_NAME
    if not path.is_dir():
        entries, journal, out = latest_entries(Cache.read(path).entries()), None, out or path.with_suffix(".html")
    elif any(map(Path.exists, sources)):
        results = Folder.read(path)
        entries, journal, out = results.entries(), results.journal, out or path
    else:
        raise BadInput(f"{path} has neither {JOURNAL_NAME} nor {CACHE_NAME}: give the folder that a sweep wrote")
    if out.is_dir():
        out /= REPORT_NAME
    for source in (path, *sources):
        refuse_overwriting(source, out)
    write_report(out, entries, journal)
    print(f"Wrote {out}")
