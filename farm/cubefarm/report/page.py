"""Joins the data, the styles and the scripts into one file."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from cubefarm.cache import Entry, write_whole
from cubefarm.report.contents import page_contents
from cubefarm.sweep.journal import Journal

_SCRIPTS = "elements", "model", "charts", "gains", "winners", "call", "timeline", "failures", "main"


def write_report(path: Path, entries: Sequence[Entry], journal: Journal | None) -> None:
    contents = json.dumps(page_contents(entries, journal), separators=(",", ":"), allow_nan=False)
    page = Template(_web_file("page.html")).substitute(
        style=_web_file("style.css"),
        script="\n".join(_web_file(f"{name}.js") for name in _SCRIPTS),
        contents=contents.replace("<", r"\u003c"),  # so that no text of the user's can end the element
    )
    write_whole(path, page.encode())


def _web_file(name: str) -> str:
    return (files("cubefarm.report") / "web" / name).read_text("utf-8")
