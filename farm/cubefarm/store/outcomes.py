"""What the journal keeps: how each variant fared, and how each call ended. docs/formats.md has the fields' order."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.declare.tunable import Variant
from cubefarm.space import Config
from cubefarm.store.entries import Entry
from cubejit.program import Resources

Subject = tuple[str, Device]  # a call's text, and a kind of device
Limits = tuple[float | None, float]  # the seconds for a run and for a compile
Metrics = dict[str, float | None]  # by name; None where one failed
MetricsByTime = tuple[tuple[float, Metrics], ...]  # for each of some runs' seconds


class Status(StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    COMPILE_ERROR = "compile error"
    WRONG = "wrong"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


class Effort(IntEnum):
    CUT_SHORT = 0
    SETTLED = 1  # more was unlikely to pay
    EXHAUSTED = 2


class Outcome(NamedTuple):
    """How one variant fared on one call."""

    tunable: str
    config: Config
    status: str
    seconds: float | None = None
    spread: float = 0.0
    message: str = ""
    cost: float = 0.0  # seconds of the device
    build_cost: float = 0.0
    wall_seconds: float = 0.0  # of a run that reports its own time
    resources: Resources | None = None  # of a variant that launches CUDA kernels: the most that any of them takes
    details: str = ""  # of a failure: the traceback, and what the variant printed
    is_estimate: bool = False  # it lost clearly on a smaller call, and was not run on this one

    @property
    def variant(self) -> Variant:
        return Variant(self.tunable, self.config)

    @property
    def has_failed(self) -> bool:
        return self.status not in (Status.OK, Status.UNSUPPORTED)

    @property
    def is_fault(self) -> bool:
        """A failure that a broken device could have caused."""
        return self.status in (Status.WRONG, Status.CRASHED, Status.TIMED_OUT)


class Batch(NamedTuple):
    """The outcomes of one job."""

    call: str
    device: Device
    worker: str
    start: float  # Unix time
    end: float
    code_versions: dict[str, str]  # of each tunable: its outcomes hold while this stays
    limits: Limits
    outcomes: tuple[Outcome, ...]
    final: bool
    metrics: MetricsByTime = ()  # of its outcomes. A final has them for all the call's, in place of the earlier ones


class SweepTimes(NamedTuple):
    """When a sweep ran, in Unix time. It is written before the first batch with no end, and again at the end."""

    start: float
    end: float | None


class CallResult(NamedTuple):
    """How the search of one call ended."""

    call: str
    device: Device
    sweep_digest: str  # of the tunables and spaces that took part
    effort: int
    limits: Limits | None  # if any variant ran into them
    entry: Entry | None
    error: str | None  # why there is no entry
    notes: tuple[str, ...]


def current_metrics(batches: Iterable[Batch]) -> dict[float, Metrics]:
    """By an outcome's seconds."""
    metrics: dict[float, Metrics] = {}
    for batch in batches:
        if batch.final:
            metrics.clear()
        metrics.update(batch.metrics)
    return metrics


def current_outcomes(batches: Iterable[Batch]) -> list[Outcome]:
    """The last outcome of each variant under its tunable's last code version, in the order of their first trials."""
    versions: dict[str, str] = {}
    latest: dict[tuple[str | None, str], Outcome] = {}
    for batch in batches:
        versions |= batch.code_versions
        for outcome in batch.outcomes:
            slot = batch.code_versions.get(outcome.tunable), outcome.variant.identity
            if earlier := latest.get(slot):
                outcome = outcome._replace(cost=outcome.cost + earlier.cost + earlier.build_cost)
            latest[slot] = outcome
    return [outcome for (version, _), outcome in latest.items() if version == versions.get(outcome.tunable)]
