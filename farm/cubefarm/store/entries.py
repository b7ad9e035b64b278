"""What a cache says about one call on one kind of device. docs/formats.md has the fields' order."""

from collections.abc import Container
from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.calls.coverage import Coverage
from cubefarm.calls.spec import op_in
from cubefarm.declare.tunable import Variant
from cubefarm.space import Config


class StoredChoice(NamedTuple):
    """A variant, with what it was verified on."""

    tunable: str
    config: Config
    fingerprint: str
    seconds: float
    spread: float  # the interquartile range of its samples, over their median
    serves_key: bool = False  # it was right on other calls with this key
    binaries: dict[str, str] = {}  # noqa: RUF012  (the digest of each program that it launches, to that of the binary)
    alignments: tuple[int, ...] = ()  # that each array needs, in bytes; empty if any will do
    coverage: Coverage | None = None  # which calls of the key it serves; None for all
    as_default: bool = False  # it was spared the checks, and so stands only while it is the set's default
    metrics: dict[str, float | None] = {}  # noqa: RUF012  (the set's, at its time; None where one failed)

    @property
    def variant(self) -> Variant:
        return Variant(self.tunable, self.config)


class Entry(NamedTuple):
    """The result for one call on one kind of device."""

    set_name: str
    device: Device
    arguments: str  # as an application passes them: by position where it can, and without hints
    key: str | None
    call: str  # as swept
    choices: tuple[StoredChoice, ...]  # the winner first
    default_seconds: float | None
    reference_seconds: float | None
    caches: str  # "warm" or "cold", when it was timed
    measured: float  # Unix time
    faulty: tuple[int, ...] = ()  # the fault ids of the variants that failed here, and so may not serve this key
    form: str = ""  # of the arguments; empty in an entry of format version 1, which did not note it
    numbers: tuple[float, ...] = ()
    written: tuple[int, ...] = ()  # the places of the arrays that a variant may write
    updated: tuple[int, ...] = ()  # those of them that are also read
    aliases: tuple[tuple[int, int], ...] = ()  # the pairs of places that may hold one array
    uses_threads: bool = True  # some variant would use more threads than one, if it had them
    default_uses_threads: bool = True
    searched: bool = True  # false if the search was cut short
    doubtful: bool = False  # noise left the final's figures unclear
    libraries: dict[str, str] = {}  # noqa: RUF012  (the versions of NumPy and the like that it was measured with)
    dense_results: bool = False  # an untuned call's are contiguous, so a choice's are made so

    @property
    def op(self) -> str:
        return op_in(self.call)

    @property
    def gain(self) -> float | None:
        """Over the default variant."""
        return self.times_as_fast_as(self.default_seconds)

    def times_as_fast_as(self, seconds: float | None) -> float | None:
        return seconds / self.choices[0].seconds if seconds and self.choices[0].seconds else None

    def is_whole(self, binaries: Container[str]) -> bool:
        """Whether it has a choice, and all its binaries are among these."""
        return bool(self.choices) and all(digest in binaries for c in self.choices for digest in c.binaries.values())
