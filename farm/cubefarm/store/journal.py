"""The journal: every outcome and result of the sweeps into one folder, appended as they arrive."""

import os
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack

from cubefarm.backends.device import Device
from cubefarm.errors import BadInput
from cubefarm.store import migration
from cubefarm.store.cache import Cache
from cubefarm.store.codec import MALFORMED, typed, unpack
from cubefarm.store.entries import Entry
from cubefarm.store.models import StoredModel
from cubefarm.store.outcomes import Batch, CallResult, Outcome, Status, Subject, SweepTimes
from cubefarm.util.files import write_whole

VERSION = 2
JOURNAL_NAME = "journal.msgpack"  # in a sweep's folder
_MAGIC = b"cubefarm journal "
_HEADER, _HEADER_1 = _MAGIC + b"%d\n" % VERSION, _MAGIC + b"1\n"
_MARK = b"\xc1CF\n"  # starts each record, so that reading can go on past a damaged one
_FRAME = struct.Struct("<4sII")  # the mark, the length and the CRC-32
_STATUSES = set(Status)


class Journal:
    """Reads the file, whole. `open` allows appending."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results: dict[Subject, CallResult] = {}
        self.binaries: dict[str, bytes] = {}
        self.devices: set[Device] = set()
        self.sweeps: dict[float, SweepTimes] = {}  # by start
        self._batches: dict[Subject, list[bytes]] = defaultdict(list)  # packed: a tenth of the memory
        self._standing: dict[Subject, list[bytes]] = defaultdict(list)  # less those of sweeps that found no choice
        self._settled: dict[Subject, int] = {}  # how many of those led to a choice
        self._descriptor: int | None = None
        self._whole_bytes = 0
        self._unwritten_start: float | None = None
        content = path.read_bytes() if path.exists() else b""
        self._migrated: bytes | None = None  # what `open` must first write in place of an older format
        if content.startswith(_HEADER_1):
            content = self._migrated = _migrated(content)
        if not _HEADER.startswith(content[: len(_HEADER)]):
            problem = "was written by a newer cubefarm: upgrade" if content.startswith(_MAGIC) else "is not a journal"
            raise BadInput(f"{path} {problem}")
        for end, record in _records(content):
            self._whole_bytes = end
            with suppress(*MALFORMED):  # as any damaged record is skipped
                self._remember(record)

    def open(self) -> None:
        if self._migrated:
            write_whole(self.path, self._migrated)
            self._migrated = None
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.ftruncate(self._descriptor, self._whole_bytes)  # a torn tail
        if not self._whole_bytes:
            self._write(_HEADER)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def add_sweep(self, times: SweepTimes) -> None:
        self._append("sweep", times)

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """Records when a sweep starts and ends, so that idle time within it can be told from a pause after it."""
        self._unwritten_start = start = time.time()
        try:
            yield
        finally:
            self._unwritten_start = None
            if start in self.sweeps:
                with suppress(BadInput):  # a full disk must not hide why the sweep ended
                    self.add_sweep(SweepTimes(start, time.time()))

    def add_batch(self, batch: Batch) -> None:
        if start := self._unwritten_start:  # a sweep with nothing to do leaves the journal as it was
            self._unwritten_start = None
            self.add_sweep(SweepTimes(start, None))
        self._append("batch", batch)

    def add_result(self, result: CallResult, binaries: dict[str, bytes]) -> None:
        for digest, content in binaries.items():
            if digest not in self.binaries:
                self._append("binary", (digest, content))
        self._append("result", result)

    def rewrite(self, change: Callable[[Batch | CallResult], Batch | CallResult | None]) -> None:
        """Replaces each batch and result, and drops it for None. Binaries that no result has any more go too.

        It closes the journal, which must be read again.
        """
        kept, binaries = [], set[str]()
        for _, record in _records(self.path.read_bytes()):
            with suppress(*MALFORMED):
                kind, fields = unpack(record)
                if kind == "binary":
                    continue
                if kind not in ("batch", "result"):
                    kept.append(record)
                elif new := change(typed(Batch, fields) if kind == "batch" else typed(CallResult, fields)):
                    kept.append(msgpack.packb((kind, new)))
                    if isinstance(new, CallResult) and new.entry:
                        binaries.update(digest for choice in new.entry.choices for digest in choice.binaries.values())
        first = [msgpack.packb(("binary", each)) for each in self.binaries.items() if each[0] in binaries]
        self.close()
        write_whole(self.path, b"".join([_HEADER, *map(_framed, first + kept)]))

    def batches(self, subject: Subject, include_failed_sweeps: bool = True) -> Iterator[Batch]:
        """A failed sweep is one that found no choice for the call. Leaving it out has its variants tried again."""
        for record in (self._batches if include_failed_sweeps else self._standing).get(subject, ()):
            try:
                batch = typed(Batch, unpack(record)[1])
            except MALFORMED:
                continue
            if all(map(_is_sound, batch.outcomes)):
                yield batch

    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys([*self._batches, *self.results]))

    def entries(self, earlier: Iterable[Entry] = ()) -> list[Entry]:
        """With the entries of an earlier cache on which the journal has nothing later to say."""
        entries = [result.entry for result in self.results.values() if result.entry]
        for entry in earlier:
            result = self.results.get((entry.call, entry.device))
            if not result or (result.entry and result.entry.measured < entry.measured):
                entries.append(entry)
        return entries

    def cache(
        self,
        earlier: Iterable[Entry] = (),
        earlier_binaries: dict[str, bytes] | None = None,
        models: Iterable[StoredModel] = (),
    ) -> Cache:
        return Cache.of(self.entries(earlier), (earlier_binaries or {}) | self.binaries, models)

    def _append(self, kind: str, fields: tuple) -> None:
        record = msgpack.packb((kind, fields))
        self._write(_framed(record))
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
        if kind == "sweep":
            times = typed(SweepTimes, fields)
            self.sweeps[times.start] = times
            return
        subject = typed(str, fields[0]), typed(Device, fields[1])
        self.devices.add(subject[1])
        if kind == "batch":
            self._batches[subject].append(record)
            self._standing[subject].append(record)
        elif not (result := typed(CallResult, fields)).entry:
            del self._standing[subject][self._settled.get(subject, 0) :]
            self.results[subject] = result
        elif result.entry.is_whole(self.binaries):  # else a binary was lost with a damaged record
            self._settled[subject] = len(self._standing[subject])
            self.results[subject] = result


def _framed(record: bytes) -> bytes:
    return _FRAME.pack(_MARK, len(record), zlib.crc32(record)) + record


def _migrated(content: bytes) -> bytes:
    frames = [_HEADER]
    for _, record in _records(content):
        with suppress(*MALFORMED):
            frames.append(_framed(msgpack.packb(migration.record_of(*unpack(record)))))
    return b"".join(frames)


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
