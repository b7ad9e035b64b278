"""The folder that a sweep writes: its journal and its cache, held by one sweep at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cubefarm.cache import Cache, CorruptCache
from cubefarm.errors import BadInput
from cubefarm.sweep.journal import Journal, Subject
from cubefarm.tunable import Variant

CACHE_NAME, JOURNAL_NAME = "tune.msgpack", "journal.msgpack"


@dataclass
class Folder:
    path: Path
    journal: Journal
    earlier: Cache  # as it was before this sweep

    def incumbents(self) -> dict[Subject, Variant]:
        entries = sorted(self.journal.cache(self.earlier).entries(), key=lambda entry: entry.measured)
        return {(entry.call, entry.device): entry.choices[0].variant for entry in entries}

    def write_cache(self) -> None:
        self.journal.cache(self.earlier).write(self.path / CACHE_NAME)


@contextmanager
def held(path: Path) -> Iterator[Folder]:
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise BadInput(f"{path} is in use by another sweep: wait for it, or choose another --out") from None
    with lock:
        journal, earlier = Journal(path / JOURNAL_NAME), Cache()
        try:
            earlier = Cache.read(path / CACHE_NAME) if (path / CACHE_NAME).exists() else earlier
        except CorruptCache:
            if not journal.verdicts:  # else the journal makes it again
                raise
        journal.open()
        try:
            yield Folder(path, journal, earlier)
        finally:
            journal.close()
