"""When each device worked, and on which call. The sweeps into one folder are drawn end to end."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cubefarm.store.outcomes import SweepTimes

_MAX_SPANS = 8_000
_STALL_SECONDS = 10.0  # with every device idle
_CORES = re.compile(r"(.*\bcpu )(\d+(?:,\d+)*)")


class Span(NamedTuple):
    start: float
    end: float
    call: int  # its place among the page's calls
    final: bool


class _Stretch(NamedTuple):
    """One sweep, in Unix time."""

    start: float
    end: float
    work: list[tuple[Span, str]]  # with the worker of each span, in order of their starts


class Timeline:
    """A CPU has a lane for each core, so that a core is one lane whether it works alone or with others."""

    def __init__(self, sweeps: Iterable[SweepTimes]) -> None:
        self._sweeps = sorted(sweeps, key=lambda sweep: sweep.start)
        self._spans: list[tuple[Span, str]] = []

    def add(self, worker: str, span: Span) -> None:
        self._spans.append((span, worker))

    def contents(self) -> dict[str, Any]:
        lanes: dict[tuple[str, str], list[Span]] = defaultdict(list)
        starts: list[float] = []
        stalls: list[tuple[float, float]] = []
        seconds = 0.0
        guessed, recorded = self._stretches()
        for stretch in (*guessed, *recorded):
            origin = stretch.start - seconds
            starts.append(seconds)
            stalls += [(start - origin, end - origin) for start, end in _stalls(stretch)]
            for span, worker in stretch.work:
                for lane in _lanes_of(worker):
                    lanes[lane].append(span._replace(start=span.start - origin, end=span.end - origin))
            seconds = stretch.end - origin
        # Spans shorter than this are joined, where there are too many to draw.
        grain = seconds * len(lanes) / _MAX_SPANS if sum(map(len, lanes.values())) > _MAX_SPANS else 0.0
        return {
            "seconds": seconds,
            "pauses": starts[1:],
            "stalls": stalls,
            "guessed": len(guessed) > 1,
            "joined": bool(grain),
            "lanes": [{"name": name, "kind": kind, **_lane(spans, grain)} for (name, kind), spans in lanes.items()],
        }

    def _stretches(self) -> tuple[list[_Stretch], list[_Stretch]]:
        """Those from before the journal recorded its sweeps, which only idle time tells apart, and then the rest."""
        starts = [sweep.start for sweep in self._sweeps]
        work: dict[int, list[tuple[Span, str]]] = defaultdict(list)
        for span, worker in sorted(self._spans):
            work[bisect_right(starts, span.start) - 1].append((span, worker))
        guessed: list[_Stretch] = []
        for span, worker in work.pop(-1, ()):
            if not guessed or span.start > guessed[-1].end + _STALL_SECONDS:
                guessed.append(_Stretch(span.start, span.end, []))
            guessed[-1].work.append((span, worker))
            guessed[-1] = guessed[-1]._replace(end=max(guessed[-1].end, span.end))
        recorded = []
        for place, spans in work.items():
            sweep, last = self._sweeps[place], max(span.end for span, _ in spans)
            recorded.append(_Stretch(sweep.start, max(sweep.end or last, last), spans))
        return guessed, recorded


def _stalls(stretch: _Stretch) -> Iterator[tuple[float, float]]:
    """The wait for the first batch is the sweep's start-up, and no stall."""
    idle_from = stretch.work[0][0].start
    for start, end in (*((span.start, span.end) for span, _ in stretch.work), (stretch.end, stretch.end)):
        if start > idle_from + _STALL_SECONDS:
            yield idle_from, start
        idle_from = max(idle_from, end)


def _lanes_of(worker: str) -> list[tuple[str, str]]:
    """Each with its kind. A worker named "cpu 0,1" is at work on "cpu 0" and on "cpu 1"."""
    if cores := _CORES.fullmatch(worker):
        return [(cores[1] + core, "core") for core in cores[2].split(",")]
    return [(worker, "device")]


def _lane(spans: list[Span], grain: float) -> dict[str, Any]:
    drawn: list[Span] = []
    busy = free_from = 0.0
    for span in sorted(spans, key=lambda span: span.end):
        start = max(span.start, free_from)  # batches that compile ahead overlap, but a device runs one at a time
        busy, free_from = busy + max(span.end - start, 0), span.end
        if grain and drawn and start - drawn[-1].start < grain:
            drawn[-1] = drawn[-1]._replace(end=span.end)
        else:
            drawn.append(span._replace(start=start))
    return {"busy": busy, "spans": [(round(s.start, 3), round(s.end, 3), s.call, int(s.final)) for s in drawn]}
