"""A check's lines for people and for CI systems."""

import json
import re
from collections import Counter
from xml.etree import ElementTree

from cubefarm.check.driver import CheckRow
from cubefarm.measure.statistics import Result
from cubefarm.util.text import duration, fitted, shortened

FAILING = (Result.WRONG, Result.STALE, Result.SLOWER)
_HEADINGS = ("result", "change", "time", "base", "call", "choice", "device", "detail")


def summary(lines: list[CheckRow]) -> str:
    counts = ", ".join(f"{count} {result}" for result, count in Counter(line.checked.result for line in lines).items())
    return f"{'Failed' if failed(lines) else 'Passed'}: {counts}"


def failed(lines: list[CheckRow]) -> bool:
    return any(line.checked.result in FAILING for line in lines)


def table(lines: list[CheckRow]) -> str:
    return f"{fitted(_rows(lines))}\n\n{summary(lines)}"


def markdown(lines: list[CheckRow]) -> str:
    headings, *rows = _rows(lines)
    cells = [headings, ["---"] * len(headings), *([_markdown_text(cell) for cell in row] for row in rows)]
    return f"### cubefarm check\n\n{summary(lines)}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in cells)


def junit(lines: list[CheckRow]) -> str:
    failures = sum(line.checked.result in FAILING for line in lines)
    suite = ElementTree.Element("testsuite", name="cubefarm check", tests=str(len(lines)), failures=str(failures))
    for line in lines:
        result, name = line.checked.result, _printable(f"{line.entry.call} on {line.device}")
        case = ElementTree.SubElement(suite, "testcase", classname=line.entry.op, name=name)
        if result not in (Result.OK, Result.FASTER):
            remark = ElementTree.SubElement(case, "failure" if result in FAILING else "skipped", message=result)
            remark.text = _printable(f"{_change(line)} {line.checked.detail}".strip())
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return ElementTree.tostring(suite, "unicode", xml_declaration=True)


def as_json(lines: list[CheckRow]) -> str:
    entries = [
        {
            "call": entry.call,
            "device": str(device),
            "tunable": entry.choices[0].tunable,
            "config": entry.choices[0].config,
            "result": checked.result,
            "detail": checked.detail,
            "time_us": checked.seconds and checked.seconds * 1e6,
            "base_us": checked.base_seconds and checked.base_seconds * 1e6,
            "change": checked.change and dict(zip(("estimate", "low", "high"), checked.change, strict=True)),
        }
        for entry, device, checked in lines
    ]
    return json.dumps({"passed": not failed(lines), "entries": entries})


def _rows(lines: list[CheckRow]) -> list[list[str]]:
    """With headings, and without the columns that are empty."""
    rows = [
        (
            line.checked.result,
            _change(line),
            *(duration(seconds) if seconds else "" for seconds in (line.checked.seconds, line.checked.base_seconds)),
            shortened(line.entry.call),
            str(line.entry.choices[0].variant),
            str(line.device),
            " ".join(line.checked.detail.split())[:400],
        )
        for line in lines
    ]
    return [[_printable(cell) for n, cell in enumerate(row) if any(r[n] for r in rows)] for row in (_HEADINGS, *rows)]


def _change(line: CheckRow) -> str:
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(*line.checked.change) if line.checked.change else ""


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)


def _markdown_text(text: str) -> str:
    """A code span, where nothing is markup, a link or a mention."""
    if not re.search(r"[^A-Za-z0-9 .,()%+-]", text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text.replace('|', chr(92) + '|')} {fence}"
