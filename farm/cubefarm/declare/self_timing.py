"""Lets a variant say how long its own work took."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_reports: ContextVar[list[float] | None] = ContextVar("reported times", default=None)


def report_time(seconds: float) -> None:
    """Inside a variant, replaces the farm's clock for this run. In an application it does nothing."""
    if (reports := _reports.get()) is not None:
        if not 0 <= seconds < math.inf:
            raise ValueError(f"report_time takes a finite number of seconds, 0 or more, not {seconds!r}")
        reports.append(float(seconds))


@contextmanager
def reported_times() -> Iterator[list[float]]:
    reports: list[float] = []
    token = _reports.set(reports)
    try:
        yield reports
    finally:
        _reports.reset(token)
