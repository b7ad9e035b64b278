"""A call of a sweep file with a range, such as `m = "1..8192"`, in place of some of its sizes."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from cubefarm.calls.parse import parse_call
from cubefarm.calls.spec import Call
from cubefarm.errors import BadInput, at
from cubefarm.predict.ranges import Sizes, next_sizes

DEFAULT_SIZES, MAX_SIZES = 32, 1000
_MAX_END = 2**40
_NUMBER = r"(-?\d[\d_,]*)"
_RANGE = re.compile(rf"\s*{_NUMBER}\s*\.\.\s*{_NUMBER}(?:\s+by\s+{_NUMBER})?\s*", re.IGNORECASE)


def is_range(value: Any) -> bool:
    return isinstance(value, str) and bool(_RANGE.fullmatch(value))


def parse_range(value: Any) -> range | None:
    """None if the value is not written as a range. A range holds both of its ends."""
    if not (isinstance(value, str) and (match := _RANGE.fullmatch(value))):
        return None
    low, high, step = (float(re.sub("[_,]", "", part)) for part in match.groups("1"))
    if not (0 <= low <= high <= _MAX_END and 1 <= step <= _MAX_END):
        raise BadInput(f'a range goes up within 0 to 2**40, as "1..8192" and "64..4096 by 64" do, not {value!r}')
    return range(int(low), int(high) + 1, int(step))


class RangedCall(NamedTuple):
    place: str  # its file and line
    template: str
    variables: dict[str, Any]  # that have one value
    ranges: dict[str, range]
    limit: int  # of the calls to time

    @property
    def call_count(self) -> int:
        return min(self.limit, math.prod(map(len, self.ranges.values())))

    def first_sizes(self) -> list[Sizes]:
        """Those that are timed whatever the timings turn out to be."""
        return next_sizes(list(self.ranges.values()), self.limit, {})

    def call_at(self, sizes: Sizes) -> Call:
        with at(self.place):
            return parse_call(self.template, self.variables | dict(zip(self.ranges, sizes, strict=True)))

    def among(self, calls: Iterable[Call]) -> dict[Sizes, Call]:
        """Those of the calls that have its arguments at some sizes within its ranges."""
        spans = list(self.ranges.values())
        highs = [span[-1] for span in spans]
        top = self.call_at(tuple(highs))
        lowered = [self.call_at((*highs[:n], span[0], *highs[n + 1 :])).numbers for n, span in enumerate(spans)]
        changing = [
            [place for place, (low, high) in enumerate(zip(numbers, top.numbers, strict=False)) if low != high]
            for numbers in lowered
        ]
        fixed = [place for place in range(len(top.numbers)) if not any(place in places for places in changing)]
        found = {}
        for call in calls:
            if call.op != top.op or len(call.numbers) != len(top.numbers):
                continue
            if any(call.numbers[place] != top.numbers[place] for place in fixed):
                continue
            sizes = list(highs)
            for n, (span, places) in enumerate(zip(spans, changing, strict=True)):
                for place in places[:1]:  # the number may be a multiple of the size, or offset from it
                    low, high = lowered[n][place], top.numbers[place]
                    sizes[n] = round(span[0] + (call.numbers[place] - low) * (span[-1] - span[0]) / (high - low))
            is_within = all(size in span for size, span in zip(sizes, spans, strict=True))
            if is_within and self.call_at(tuple(sizes)).arguments == call.arguments:
                found[tuple(sizes)] = call
        return found
