"""What the driver asks of a device, and what it hears back. Plain data."""

from enum import StrEnum
from typing import NamedTuple

from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.space import Config
from cubefarm.store.cache import StoredChoice


class Status(StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    COMPILE_ERROR = "compile error"
    WRONG = "wrong"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


class Outcome(NamedTuple):
    tunable: str
    config: Config
    status: str
    seconds: float | None = None
    spread: float = 0.0
    message: str = ""
    twin: bool = False  # it makes the same launches as a variant that was timed, and has that one's time
    cost: float = 0.0  # seconds of the device
    build_cost: float = 0.0

    @property
    def variant(self) -> Variant:
        return Variant(self.tunable, self.config)

    @property
    def is_fault(self) -> bool:
        """A failure that a broken device could have caused."""
        return self.status in (Status.WRONG, Status.CRASHED, Status.TIMED_OUT)


class CaseId(NamedTuple):
    """A call with one draw of its random inputs."""

    call: str
    draw: int = 0
    is_probe: bool = False


class NotSolved(Exception):
    """A problem's right answer must be made first: in a request of its own, so that no variant gets the blame."""


class CallInfo(NamedTuple):
    """What a call turns out to be, once its inputs exist."""

    arguments: str
    key: str | None
    caches: str


class Launched(NamedTuple):
    binaries: dict[str, tuple[str, bytes]]  # by the digest of each program: the digest and the stored form
    from_source: bool  # one is a user's C++ file


class Job(NamedTuple):
    """A batch of trials of one call, or its final."""

    call: str
    variants: tuple[Variant, ...]
    oracles: tuple[Variant, ...] = ()  # where the set has no reference, the first that accepts the call stands in
    best_seconds: float | None = None
    default_seconds: float | None = None
    control: Variant | None = None  # known to work: if it fails too, suspect the device
    final: "FinalJob | None" = None


class FinalJob(NamedTuple):
    incumbent: Variant | None  # wins a tie
    default: Variant | None
    reserves: tuple[Outcome, ...]  # for the key, should no finalist be right on its other calls
    siblings: tuple[str, ...]  # other swept calls that may have this key
    seconds: float  # that the finalists may take, unless noise calls for more
    exact: frozenset[str] = frozenset()  # tunables that are built for one call's sizes


class Report(NamedTuple):
    outcomes: tuple[Outcome, ...] = ()  # a variant of a batch that has none was not reached
    facts: CallInfo | None = None
    error: str | None = None  # why nothing can be checked on this call
    doubtful: bool = False  # nothing worked, so the device may be at fault
    choices: tuple[StoredChoice, ...] = ()
    binaries: tuple[tuple[str, bytes], ...] = ()
    notes: tuple[str, ...] = ()
    failed_for_key: tuple[tuple[Variant, bool], ...] = ()  # each, and whether only where equal sizes shrank apart
    default_seconds: float | None = None  # in the final
    reference_seconds: float | None = None


def lack_of_room(call: Call, room: float) -> str | None:
    needed = sum(array.bytes for array in call.arrays())
    message = f"its arrays take {needed / 2**30:,.1f} GiB, and this device has room for {room / 2**30:.1f} GiB"
    return message if needed > room else None


class CheckJob(NamedTuple):
    """Are an entry's choices still right; and, given a threshold, is the first slower than in the base revision."""

    call: str
    variant: Variant
    fallbacks: tuple[Variant, ...]
    oracles: tuple[Variant, ...]
    seconds: float  # in the cache
    threshold: float | None  # as a fraction
    risk: float  # of a false alarm, for this call
    shipped: frozenset[str] | None  # the programs that the entry has binaries of, where they should serve


class Result(StrEnum):
    """Worst first."""

    WRONG = "wrong"
    STALE = "stale"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    OK = "ok"
    FASTER = "faster"


class CheckResult(NamedTuple):
    result: Result
    detail: str = ""
    seconds: float | None = None
    base_seconds: float | None = None
    change: tuple[float, float, float] | None = None  # in time, as a fraction: the estimate and its bounds
