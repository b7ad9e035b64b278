"""When each device worked, and on which call."""

from collections import defaultdict
from typing import Any, NamedTuple

_MAX_SPANS = 8_000
_PAUSE_SECONDS = 10.0  # with every device idle for longer, one sweep has ended; the wait for the next is cut out


class Span(NamedTuple):
    start: float
    end: float
    call: int  # its place among the page's calls
    final: bool


class Timeline:
    def __init__(self) -> None:
        self._spans: list[tuple[Span, str]] = []

    def add(self, worker: str, span: Span) -> None:
        self._spans.append((span, worker))

    def contents(self) -> dict[str, Any]:
        lanes: dict[str, list[Span]] = defaultdict(list)
        pauses: list[float] = []
        origin = seconds = 0.0
        for span, worker in sorted(self._spans):
            if not lanes or span.start - origin > seconds + _PAUSE_SECONDS:
                origin = span.start - seconds
                pauses.append(seconds)
            lanes[worker].append(span._replace(start=span.start - origin, end=span.end - origin))
            seconds = max(seconds, span.end - origin)
        # Spans shorter than this are joined, where there are too many to draw.
        grain = seconds * len(lanes) / _MAX_SPANS if len(self._spans) > _MAX_SPANS else 0.0
        return {
            "seconds": seconds,
            "pauses": pauses[1:],
            "joined": bool(grain),
            "lanes": [{"worker": worker, **_lane(spans, grain)} for worker, spans in lanes.items()],
        }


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
