"""A check's lines for people and for CI systems."""

import json
import re
from collections import Counter
from xml.etree import ElementTree

from cubefarm.check.driver import Line
from cubefarm.measure.jobs import Result
from cubefarm.util.text import aligned, duration

FAILING = (Result.WRONG, Result.STALE, Result.SLOWER)
_HEADINGS = ("result", "change", "time", "base", "call", "choice", "device", "detail")


def summary(lines: list[Line]) -> str:
    counts = ", ".join(f"{count} {result}" for result, count in Counter(line.finding.result for line in lines).items())
    return f"{'Failed' if failed(lines) else 'Passed'}: {counts}"


def failed(lines: list[Line]) -> bool:
    return any(line.finding.result in FAILING for line in lines)


def table(lines: list[Line]) -> str:
    return f"{aligned(_rows(lines))}\n\n{summary(lines)}"


def markdown(lines: list[Line]) -> str:
    headings, *rows = _rows(lines)
    cells = [headings, ["---"] * len(headings), *([_markdown_text(cell) for cell in row] for row in rows)]
    return f"### cubefarm check\n\n{summary(lines)}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in cells)


def junit(lines: list[Line]) -> str:
    failures = sum(line.finding.result in FAILING for line in lines)
    suite = ElementTree.Element("testsuite", name="cubefarm check", tests=str(len(lines)), failures=str(failures))
    for line in lines:
        result, name = line.finding.result, _printable(f"{line.entry.call} on {line.device}")
        case = ElementTree.SubElement(suite, "testcase", classname=line.entry.op, name=name)
        if result not in (Result.OK, Result.FASTER):
            remark = ElementTree.SubElement(case, "failure" if result in FAILING else "skipped", message=result)
            remark.text = _printable(f"{_change(line)} {line.finding.detail}".strip())
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return ElementTree.tostring(suite, "unicode", xml_declaration=True)


def as_json(lines: list[Line]) -> str:
    entries = [
        {
            "call": entry.call,
            "device": str(device),
            "tunable": entry.choices[0].tunable,
            "config": entry.choices[0].config,
            "result": finding.result,
            "detail": finding.detail,
            "time_us": finding.seconds and finding.seconds * 1e6,
            "base_us": finding.base_seconds and finding.base_seconds * 1e6,
            "change": finding.change and dict(zip(("estimate", "low", "high"), finding.change, strict=True)),
        }
        for entry, device, finding in lines
    ]
    return json.dumps({"passed": not failed(lines), "entries": entries})


def _rows(lines: list[Line]) -> list[list[str]]:
    """With headings, and without the columns that are empty."""
    rows = [
        (
            line.finding.result,
            _change(line),
            *(duration(seconds) if seconds else "" for seconds in (line.finding.seconds, line.finding.base_seconds)),
            line.entry.call,
            str(line.entry.choices[0].variant),
            str(line.device),
            " ".join(line.finding.detail.split())[:400],
        )
        for line in lines
    ]
    return [[_printable(cell) for n, cell in enumerate(row) if any(r[n] for r in rows)] for row in (_HEADINGS, *rows)]


def _change(line: Line) -> str:
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(*line.finding.change) if line.finding.change else ""


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)


def _markdown_text(text: str) -> str:
    """A code span, where nothing is markup, a link or a mention."""
    if not re.search(r"[^A-Za-z0-9 .,()%+-]", text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text.replace('|', chr(92) + '|')} {fence}"
