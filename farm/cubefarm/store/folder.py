"""The folder that a sweep writes: its journal and its cache, held by one sweep at a time."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cubefarm.declare.tunable import Variant
from cubefarm.errors import BadInput
from cubefarm.store.cache import CACHE_NAME, Cache, CorruptCache, Entry, latest_entries
from cubefarm.store.journal import JOURNAL_NAME, Journal, Subject


@dataclass
class Folder:
    path: Path
    journal: Journal
    earlier: list[Entry]  # of the cache as it was before this sweep
    earlier_binaries: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> "Folder":
        """It takes no lock, so that a sweep can be looked at while it runs."""
        journal = Journal(path / JOURNAL_NAME)
        try:
            cache = Cache.read(path) if (path / CACHE_NAME).exists() else Cache()
            return cls(path, journal, list(cache.entries()), cache.binaries)
        except CorruptCache:
            if not journal.verdicts:
                raise
            return cls(path, journal, [], {})  # the journal makes it again

    def entries(self) -> list[Entry]:
        return latest_entries(self.journal.entries(self.earlier))

    def incumbents(self) -> dict[Subject, Variant]:
        return {(entry.call, entry.device): entry.choices[0].variant for entry in self.entries()}

    def write_cache(self) -> None:
        self.journal.cache(self.earlier, self.earlier_binaries).write(self.path / CACHE_NAME)


@contextmanager
def held(path: Path) -> Iterator[Folder]:
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise BadInput(f"{path} is in use by another sweep: wait for it, or choose another --out") from None
    with lock, closing((folder := Folder.read(path)).journal):
        folder.journal.open()
        yield folder
