"""Joins the data, the styles and the scripts into one file."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from cubefarm.report.contents import page_contents
from cubefarm.store.entries import Entry
from cubefarm.store.folder import Folder
from cubefarm.store.journal import Journal
from cubefarm.util.files import write_whole

REPORT_NAME = "report.html"
_QUICK_BYTES, _ENTRY_BYTES = 2 << 20, 500  # a journal and entries of this size take under 0.3 s
_SCRIPTS = "elements", "model", "view", "filter", "charts", "gains", "winners", "call", "timeline", "failures", "main"


def write_report(path: Path, entries: Sequence[Entry], journal: Journal | None) -> None:
    contents = json.dumps(page_contents(entries, journal), separators=(",", ":"), allow_nan=False)
    page = Template(_web_file("page.html")).substitute(
        style=_web_file("style.css"),
        script="\n".join(_web_file(f"{name}.js") for name in _SCRIPTS),
        contents=contents.replace("<", r"\u003c"),  # so that no text of the user's can end the element
    )
    write_whole(path, page.encode())


def write_sweep_report(results: Folder, measured: bool, in_a_hurry: bool = False) -> None:
    path, size = results.path / REPORT_NAME, results.journal.path.stat().st_size + _ENTRY_BYTES * len(results.earlier)
    if (measured or not path.exists()) and not (in_a_hurry and size > _QUICK_BYTES):
        write_report(path, results.entries(), results.journal)


def _web_file(name: str) -> str:
    return (files("cubefarm.report") / "web" / name).read_text("utf-8")
