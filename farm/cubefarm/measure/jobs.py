"""What a sweep's driver asks of a device, and what it hears back. Plain data."""

from collections.abc import Callable
from typing import NamedTuple

from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.inputs import CaseId
from cubefarm.store.entries import Entry
from cubefarm.store.outcomes import MetricsByTime, Outcome


class Check(NamedTuple):
    """One of the tests that a winner must pass."""

    step: Callable  # one of the bench's `verify` steps
    case: CaseId
    when: str = ""  # starts the message of a failure
    advice: str = ""  # ends it


class VoteJob(NamedTuple):
    """Find the space of one call of a voted set, and which of its variants agree."""

    call: Call
    everyone: bool
    left_out: frozenset[str]  # the identities of the variants that are known not to run
    stand_ins: tuple[Variant, ...] = ()
    run_seconds: float | None = None
    uncompared: tuple[int, ...] = ()


class TrialsJob(NamedTuple):
    """Check and time some variants on one call."""

    call: Call
    variants: tuple[Variant, ...]
    stand_ins: tuple[Variant, ...] = ()  # where the set has no reference, the first that accepts the call is one
    run_seconds: float | None = None  # of the default variant; the limit for a run follows from it
    leader: Outcome | None = None  # the fastest so far. If it fails too, suspect the device
    estimable: tuple[Variant, ...] = ()  # these need not run on the call, if they lose clearly on a scaled-down one
    traps: tuple[tuple[str, Check], ...] = ()  # checks that a tunable has failed, which its other configs meet early
    uncompared: tuple[int, ...] = ()
    has_metrics: bool = False


class FinalJob(NamedTuple):
    """Rank the leaders of one call, verify the best, and make its entry."""

    call: Call
    finalists: tuple[Outcome, ...]  # the fastest first
    stand_ins: tuple[Variant, ...]
    run_seconds: float | None
    set_name: str
    fingerprints: dict[str, str]
    reserves: tuple[Outcome, ...]  # should the finalists fail
    first_default: Variant  # what an untuned call tries first
    default: Outcome | None  # of the first default variant that took part and accepts the call
    incumbent: Variant | None  # wins a tie
    faulty: tuple[Variant, ...]  # those that failed in trials
    exact: frozenset[str]  # tunables that are built for one call's sizes
    same_key_calls: tuple[Call, ...]  # other swept calls that may have this key
    seconds: float  # that the finalists may take, unless noise calls for more
    searched: bool
    uncompared: tuple[int, ...] = ()
    metric_times: tuple[float, ...] = ()  # the seconds of every timed variant, if the set has metrics
    may_move: bool = False  # to another device, should this one be crowded

    @property
    def working_default(self) -> Variant | None:
        return self.default.variant if self.default and self.default.seconds else None


class VoteDone(NamedTuple):
    outcomes: tuple[Outcome, ...]  # of those that did not run
    variants: tuple[Variant, ...]
    fingerprints: dict[str, str]  # a library may set its constants by the device, which the driver's machine may lack
    speaker: Variant | None  # for the majority: it stands in for a reference. None if nothing ran
    uncompared: tuple[int, ...] = ()
    outvoted: tuple[Variant, ...] = ()
    notes: tuple[str, ...] = ()
    device_suspect: bool = False


class TrialsDone(NamedTuple):
    outcomes: tuple[Outcome, ...]  # a variant that has none was not reached
    key: str | None = None
    device_suspect: bool = False  # nothing worked, so the device may be at fault
    metrics: MetricsByTime = ()


class FinalDone(NamedTuple):
    outcomes: tuple[Outcome, ...]  # of those that were rejected
    entry: Entry | None  # None if the leader was: the search may have followed it, and must go on
    binaries: dict[str, bytes] = {}  # noqa: RUF012
    notes: tuple[str, ...] = ()
    traps: tuple[tuple[str, Check], ...] = ()
    device_suspect: bool = False
    metrics: MetricsByTime = ()
    must_move: bool = False  # nothing was decided: the device is crowded


class CallFailed(NamedTuple):
    """Nothing can be checked on this call."""

    error: str
    device_suspect: bool = False
    outcomes: tuple[Outcome, ...] = ()


SweepJob = VoteJob | TrialsJob | FinalJob
SweepReply = VoteDone | TrialsDone | FinalDone | CallFailed


def lack_of_room(call: Call, room: float) -> str | None:
    message = f"its arrays take {call.bytes / 2**30:,.1f} GiB, and this device has room for {room / 2**30:.1f} GiB"
    return message if call.bytes > room else None
