"""A variant that a call may run, with the conditions that come with it."""

from enum import StrEnum
from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.declare.tunable import Variant
from cubefarm.space import Config
from cubefarm.store.entries import Entry, StoredChoice


class Source(StrEnum):
    """Where a choice comes from, in the order of the look-up."""

    OVERRIDE = "override"
    CALL = "call"
    KEY = "key"
    PREDICTED = "predicted"
    DEFAULT = "default"

    @property
    def is_tuned(self) -> bool:
        return self not in (Source.PREDICTED, Source.DEFAULT)


class _ChoiceFields(NamedTuple):
    tunable: str
    config: Config
    tuned: bool


class Choice(_ChoiceFields):
    """What a call tries first. It unpacks as `tunable, config, tuned`, and `source` says where it comes from."""

    source: str = Source.DEFAULT.value


class Candidate(NamedTuple):
    variant: Variant
    source: Source
    threads: int = 0  # that it must be held to; 0 for as many as there are
    alignments: tuple[int, ...] = ()
    written: tuple[int, ...] = ()  # these and the next two are the entry's
    updated: tuple[int, ...] = ()
    aliases: tuple[tuple[int, int], ...] = ()
    programs: int = 0  # how many it is known to launch
    dense_results: bool = False

    @classmethod
    def of(cls, choice: StoredChoice, entry: Entry, source: Source, here: Device) -> "Candidate":
        """`here` is the device that it will run on."""
        if choice.as_default:  # with no cache it would run on any arguments, and on all threads
            return cls(choice.variant, source)
        threads = entry.device.threads if entry.uses_threads and entry.device.threads < here.threads else 0
        conditions = choice.alignments, entry.written, entry.updated, entry.aliases
        return cls(choice.variant, source, threads, *conditions, len(choice.binaries), entry.dense_results)
