"""What the steps of a Bench find, and send back from the process that times."""

from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Call
from cubefarm.measure.sampling import Timing
from cubejit.program import Resources

Shipped = dict[str, tuple[str, bytes]]  # by the digest of each program: its binary's digest and stored form


class Identity(NamedTuple):
    """A case as an application would see it, once `inputs` has had its say."""

    call: Call
    key: str | None


class CallInfo(NamedTuple):
    """What a swept call turns out to be, once its inputs and its answer exist."""

    call: Call  # as an application passes it
    key: str | None
    device: Device
    caches: str
    reference_seconds: float  # of its first run
    outputs: tuple[int, ...]  # the places of the arrays that the reference writes
    free_arrays: list[ArraySpec]  # those whose values a probe may choose
    aliases: tuple[tuple[int, int], ...]
    has_overlap: bool
    least_alignment: int  # that the set asks for, or that the device can be probed at
    is_voted: bool  # then it gets no probes
    dense_results: bool  # the reference's
    any_shape: bool  # the set's


class Trial(NamedTuple):
    timing: Timing
    wall_seconds: float  # of a run that reports its own time; else 0
    resources: Resources | None = None


class Ranked(NamedTuple):
    places: list[tuple[int, Timing]]  # of the finalists, by index, best first
    was_crowded: bool  # another process was busy on the device's cores


class Verified(NamedTuple):
    """What a variant did while it was found right."""

    binaries: Shipped
    written: frozenset[int] = frozenset()  # outputs and scratch space
    alignments: tuple[int, ...] = ()  # of the arrays
    known_error: float = 0.0  # that the set's own `compare` let through, relative to the answer
    is_dense: bool = True  # its result


class Sharing(NamedTuple):
    """How two revisions' processes can share a device."""

    has_luck: bool  # a process's times depend on where its memory lies, so many processes must be sampled
    admits_one: bool  # the device refuses a second process
