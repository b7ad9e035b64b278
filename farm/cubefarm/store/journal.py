"""The journal: every outcome and verdict of the sweeps into one folder, appended as they arrive."""

import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import msgpack

from cubefarm.backends.device import Device
from cubefarm.errors import BadInput
from cubefarm.measure.jobs import Outcome, Status
from cubefarm.store.cache import Cache, Entry
from cubefarm.store.codec import MALFORMED, typed, unpack

VERSION = 1
JOURNAL_NAME = "journal.msgpack"  # in a sweep's folder
_MAGIC = b"cubefarm journal "
_HEADER = _MAGIC + b"%d\n" % VERSION
_MARK = b"\xc1CF\n"  # starts each record, so that reading can go on past a damaged one
_FRAME = struct.Struct("<4sII")  # the mark, the length and the CRC-32
_STATUSES = set(Status)

Subject = tuple[str, Device]  # a call on a kind of device
Limits = tuple[float | None, float]  # for a run and for a compile


class Effort(IntEnum):
    CUT_SHORT = 0
    SETTLED = 1  # more was unlikely to pay
    EXHAUSTED = 2


class Batch(NamedTuple):
    call: str
    device: Device
    worker: str
    start: float  # Unix time
    end: float
    stamps: dict[str, str]  # of each tunable: what its outcomes hold for
    limits: Limits
    outcomes: tuple[Outcome, ...]
    final: bool


class CallResult(NamedTuple):
    call: str
    device: Device
    basis: str  # a digest of the tunables and spaces that took part
    effort: int
    limits: Limits | None  # if any variant ran into them
    entry: Entry | None
    error: str | None  # why there is no entry
    notes: tuple[str, ...]


class Journal:
    """Reads the file, whole. `open` allows appending."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.verdicts: dict[Subject, CallResult] = {}
        self.binaries: dict[str, bytes] = {}
        self.devices: set[Device] = set()
        self._batches: dict[Subject, list[bytes]] = defaultdict(list)  # packed: a tenth of the memory
        self._standing: dict[Subject, list[bytes]] = defaultdict(list)  # less those of sweeps that found no choice
        self._settled: dict[Subject, int] = {}  # how many of those led to a choice
        self._descriptor: int | None = None
        self._whole_bytes = 0
        content = path.read_bytes() if path.exists() else b""
        if not _HEADER.startswith(content[: len(_HEADER)]):
            problem = "was written by a newer cubefarm: upgrade" if content.startswith(_MAGIC) else "is not a journal"
            raise BadInput(f"{path} {problem}")
        for end, record in _records(content):
            self._whole_bytes = end
            with suppress(*MALFORMED):  # as any damaged record is skipped
                self._remember(record)

    def open(self) -> None:
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.ftruncate(self._descriptor, self._whole_bytes)  # a torn tail
        if not self._whole_bytes:
            self._write(_HEADER)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def add_batch(self, batch: Batch) -> None:
        self._append("batch", batch)

    def add_verdict(self, verdict: CallResult, binaries: tuple[tuple[str, bytes], ...] = ()) -> None:
        for binary in binaries:
            if binary[0] not in self.binaries:
                self._append("binary", binary)
        self._append("verdict", verdict)

    def batches(self, subject: Subject, void: bool = True) -> Iterator[Batch]:
        """Without `void`, a sweep that found no choice counts as if it had not run, so that it is tried again."""
        for record in (self._batches if void else self._standing).get(subject, ()):
            try:
                batch = typed(Batch, unpack(record)[1])
            except MALFORMED:
                continue
            if all(map(_is_sound, batch.outcomes)):
                yield batch

    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys([*self._batches, *self.verdicts]))

    def entries(self, earlier: Iterable[Entry] = ()) -> list[Entry]:
        """With the entries of an earlier cache on which the journal has nothing later to say."""
        entries = [verdict.entry for verdict in self.verdicts.values() if verdict.entry]
        for entry in earlier:
            verdict = self.verdicts.get((entry.call, entry.device))
            if not verdict or (verdict.entry and verdict.entry.measured < entry.measured):
                entries.append(entry)
        return entries

    def cache(self, earlier: Iterable[Entry] = (), earlier_binaries: dict[str, bytes] | None = None) -> Cache:
        return Cache.of(self.entries(earlier), (earlier_binaries or {}) | self.binaries)

    def _append(self, kind: str, fields: tuple) -> None:
        record = msgpack.packb((kind, fields))
        self._write(_FRAME.pack(_MARK, len(record), zlib.crc32(record)) + record)
        self._remember(record)

    def _write(self, content: bytes) -> None:
        assert self._descriptor is not None
        try:
            while content:
                content = content[os.write(self._descriptor, content) :]
        except OSError as error:
            raise BadInput(f"{self.path}: {error.strerror}; make room, and the same command resumes") from None

    def _remember(self, record: bytes) -> None:
        kind, fields = unpack(record)
        if kind == "binary":
            self.binaries.update([typed(tuple[str, bytes], fields)])
            return
        subject = typed(str, fields[0]), typed(Device, fields[1])
        self.devices.add(subject[1])
        if kind == "batch":
            self._batches[subject].append(record)
            self._standing[subject].append(record)
        elif not (verdict := typed(CallResult, fields)).entry:
            del self._standing[subject][self._settled.get(subject, 0) :]
            self.verdicts[subject] = verdict
        elif verdict.entry.is_whole(self.binaries):  # else a binary was lost with a damaged record
            self._settled[subject] = len(self._standing[subject])
            self.verdicts[subject] = verdict


def _is_sound(outcome: Outcome) -> bool:
    return (outcome.seconds or 0) > 0 if outcome.status == Status.OK else outcome.status in _STATUSES


def _records(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Each sound record, after the offset of its end."""
    start = content.find(_MARK)
    while 0 <= start <= len(content) - _FRAME.size:
        _, length, checksum = _FRAME.unpack_from(content, start)
        end = start + _FRAME.size + length
        record = content[start + _FRAME.size : end] if end <= len(content) else b""
        if sound := bool(record) and zlib.crc32(record) == checksum:
            yield end, record
        start = content.find(_MARK, end if sound else start + 1)
