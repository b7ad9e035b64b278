"""The journal: every outcome and verdict of the sweeps into one folder, appended as they arrive."""

import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import msgpack

from cubefarm.cache import Cache, Entry, unpack
from cubefarm.device import Device
from cubefarm.errors import BadInput
from cubefarm.jobs import Outcome

VERSION = 1
_MAGIC = b"cubefarm journal "
_HEADER = _MAGIC + b"%d\n" % VERSION
_MARK = b"\xc1CF\n"  # starts each record, so that reading can go on past a damaged one
_FRAME = struct.Struct("<4sII")  # the mark, the length and the CRC-32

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


class Verdict(NamedTuple):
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
        self.verdicts: dict[Subject, Verdict] = {}
        self.binaries: dict[str, bytes] = {}
        self.devices: set[Device] = set()
        self._batches: dict[Subject, list[bytes]] = defaultdict(list)  # packed: a tenth of the memory
        self._void: dict[Subject, int] = {}  # how many of them led to no choice, and so are to be tried again
        self._descriptor: int | None = None
        self._whole_bytes = 0
        content = path.read_bytes() if path.exists() else b""
        if not _HEADER.startswith(content[: len(_HEADER)]):
            problem = "was written by a newer cubefarm: upgrade" if content.startswith(_MAGIC) else "is not a journal"
            raise BadInput(f"{path} {problem}")
        for end, record in _records(content):
            self._whole_bytes = end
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

    def add_verdict(self, verdict: Verdict, binaries: tuple[tuple[str, bytes], ...] = ()) -> None:
        for binary in binaries:
            if binary[0] not in self.binaries:
                self._append("binary", binary)
        self._append("verdict", verdict)

    def batches(self, subject: Subject, void: bool = True) -> Iterator[Batch]:
        for record in self._batches.get(subject, [])[0 if void else self._void.get(subject, 0) :]:
            batch = Batch(*unpack(record)[1])
            yield batch._replace(device=subject[1], outcomes=tuple(map(Outcome._make, batch.outcomes)))

    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys([*self._batches, *self.verdicts]))

    def cache(self, earlier: Cache) -> Cache:
        """With the entries of an earlier cache on which the journal has nothing later to say."""
        entries = [verdict.entry for verdict in self.verdicts.values() if verdict.entry]
        for entry in earlier.entries():
            verdict = self.verdicts.get((entry.call, entry.device))
            if not verdict or (verdict.entry and verdict.entry.measured < entry.measured):
                entries.append(entry)
        return Cache.of(entries, earlier.binaries | self.binaries)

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
            self.binaries[fields[0]] = fields[1]
            return
        subject = fields[0], Device(*fields[1])
        self.devices.add(subject[1])
        if kind == "batch":
            self._batches[subject].append(record)
            return
        verdict = Verdict(*fields)
        entry = verdict.entry and Entry.unpacked(verdict.entry)
        if not entry:
            self._void[subject] = len(self._batches[subject])
        elif any(digest not in self.binaries for choice in entry.choices for digest in choice.binaries.values()):
            return  # lost with a damaged record
        self.verdicts[subject] = verdict._replace(device=subject[1], entry=entry)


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
