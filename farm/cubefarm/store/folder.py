"""The folder that a sweep writes: its journal and its cache, held by one sweep at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cubefarm.declare.tunable import Variant
from cubefarm.errors import BadInput
from cubefarm.store.cache import CACHE_NAME, Cache, CorruptCache, latest_entries
from cubefarm.store.entries import Entry
from cubefarm.store.journal import JOURNAL_NAME, Journal
from cubefarm.store.models import StoredModel
from cubefarm.store.outcomes import Subject
from cubejit.files import locked


@dataclass
class Folder:
    path: Path
    journal: Journal
    earlier: list[Entry]  # of the cache as it was before this sweep
    earlier_binaries: dict[str, bytes]
    models: list[StoredModel] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Folder":
        """It takes no lock, so that a sweep can be looked at while it runs."""
        journal = Journal(path / JOURNAL_NAME)
        try:
            cache = Cache.read(path) if (path / CACHE_NAME).exists() else Cache()
            return cls(path, journal, list(cache.entries()), cache.binaries, cache.all_models())
        except CorruptCache:
            if not journal.results:
                raise
            return cls(path, journal, [], {})  # the journal makes it again

    def entries(self) -> list[Entry]:
        return latest_entries(self.journal.entries(self.earlier))

    def incumbents(self) -> dict[Subject, Variant]:
        return {(entry.call, entry.device): entry.choices[0].variant for entry in self.entries()}

    def write_cache(self) -> None:
        self.journal.cache(self.earlier, self.earlier_binaries, self.models).write(self.path / CACHE_NAME)


@contextmanager
def held(path: Path) -> Iterator[Folder]:
    path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(path / ".lock", wait=False))
        except BlockingIOError:
            raise BadInput(f"{path} is in use by another sweep: wait for it, or choose another --out") from None
        folder = Folder.read(path)
        stack.enter_context(closing(folder.journal)).open()
        stack.enter_context(folder.journal.sweeping())
        yield folder
