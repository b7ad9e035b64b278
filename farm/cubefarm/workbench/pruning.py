"""`cubefarm prune`: drops what can no longer serve from a cache and its journal. What it cannot judge stays."""

from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from cubefarm.calls.recorded import SET_SUFFIX, find_recorded
from cubefarm.calls.spec import op_in
from cubefarm.calls.sweep_file import read_sweep_file
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.project import NoSuchSet, find_set, search_in
from cubefarm.declare.voted import VotedSet
from cubefarm.errors import BadInput
from cubefarm.report.page import REPORT_NAME, write_report
from cubefarm.runtime.lookup import staleness
from cubefarm.runtime.state import live_sets
from cubefarm.store import folder
from cubefarm.store.cache import CACHE_NAME, Cache, cache_file
from cubefarm.store.entries import Entry
from cubefarm.store.journal import JOURNAL_NAME, Journal
from cubefarm.store.migration import VERSION_1
from cubefarm.store.outcomes import Batch, CallResult
from cubefarm.workbench.listed import listed_among
from cubefarm.workbench.names import is_from_script


class Pruned(NamedTuple):
    dropped: list[tuple[Entry, str]]  # each with the reason
    kept: int
    unchecked: dict[str, str]  # by op: why its code could not be compared
    bytes_before: int
    bytes_after: int


def prune(path: Path, keep: Path | None) -> Pruned:
    """`path` is a sweep's folder, or a cache."""
    file = cache_file(path)
    journal = file.with_name(JOURNAL_NAME)
    has_journal = file.name == CACHE_NAME and journal.is_file()
    files = [file, journal] if has_journal else [file]
    search_in([str(Path.cwd()), *([str(keep.absolute().parent)] if keep else [])])
    bytes_before = _size(files)
    if has_journal:
        with folder.held(file.parent) as results:
            whole = results.journal.cache(results.earlier, results.earlier_binaries, results.models)
            judge = _Judge(keep, [*(call for call, _ in results.journal.subjects()), *_calls_in(whole)])
            dropped, kept = _prune_cache(whole, judge, file)
            results.journal.rewrite(partial(judge.pruned_record, results.journal))
            if (report := file.with_name(REPORT_NAME)).exists():
                now = folder.Folder.read(file.parent)
                write_report(report, now.entries(), now.journal)
    else:
        whole = Cache.read(file)
        judge = _Judge(keep, _calls_in(whole))
        dropped, kept = _prune_cache(whole, judge, file)
    return Pruned(dropped, kept, judge.unchecked, bytes_before, _size(files))


def _prune_cache(whole: Cache, judge: "_Judge", file: Path) -> tuple[list[tuple[Entry, str]], int]:
    dropped, kept = [], []
    for entry in whole.entries():
        if reason := judge.why_dropped(entry):
            dropped.append((entry, reason))
        else:
            kept.append(entry)
    Cache.of(kept, whole.binaries, whole.all_models()).write(file)
    return dropped, len(kept)


def _calls_in(whole: Cache) -> list[str]:
    return [entry.call for entry in whole.entries()]


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())


class _Judge:
    """Compares entries and outcomes with the code as it is here, and with the calls to keep."""

    def __init__(self, keep: Path | None, calls: list[str]) -> None:
        self._keep = keep
        self._wanted = set(listed_among(calls, read_sweep_file(keep)) if keep else calls)
        if calls and not self._wanted:
            raise BadInput(f"{keep} has none of the swept calls, so nothing would be left")
        self.unchecked: dict[str, str] = {}
        self._deleted: dict[str, str] = {}  # by op: its module is here, and has no such set
        self._set_named = cache(self._find)

    def why_dropped(self, entry: Entry) -> str | None:
        if entry.call not in self._wanted:
            return f"it is not in {self._keep}"
        if op := self._set_named(entry.op):
            if op.name != entry.set_name:
                return f"its set is now named {op.name}"
            return staleness(op, entry.choices[0], entry)
        # A set that moved still finds its entries by name. A recorded kernel's set is in no module.
        may_serve = "values=" in entry.call or any(op.name == entry.set_name for op in live_sets())
        if entry.op in self._deleted and may_serve:
            self.unchecked[entry.op] = self._deleted[entry.op]
        return None if may_serve else self._deleted.get(entry.op)

    def pruned_record(self, journal: Journal, record: Batch | CallResult) -> Batch | CallResult | None:
        if record.call not in self._wanted:
            return None
        latest = journal.results.get((record.call, record.device))
        is_stale = bool(latest and latest.entry and self.why_dropped(latest.entry))
        if isinstance(record, CallResult):
            return None if is_stale or (record.entry and record != latest) else record
        if op := self._set_named(op_in(record.call)):
            return _current_part(record, op)
        return None if is_stale else record

    def _find(self, name: str) -> Declaration | None:
        if is_from_script(name):
            self.unchecked[name] = "a script or a notebook defines its set"
            return None
        try:
            op = find_set(name)
            if isinstance(op, VotedSet):
                raise BadInput("a recorded kernel's code may depend on the machine that runs it")
            for tunable in op.tunables:
                op.fingerprint(tunable)
        except (OSError, SyntaxError, ValueError) as error:
            is_deleted = isinstance(error, NoSuchSet) and not find_recorded(name + SET_SUFFIX)
            (self._deleted if is_deleted else self.unchecked)[name] = str(error)
            return None
        return op


def _current_part(batch: Batch, op: Declaration) -> Batch | None:
    """The outcomes of unchanged tunables stay, even if their call's entry goes: the next sweep resumes from them."""
    versions = {
        name: version
        for name, version in batch.code_versions.items()
        if name in op.tunables and version.startswith((op.fingerprint(name), VERSION_1))
    }
    if batch.code_versions and not versions:
        return None
    outcomes = tuple(outcome for outcome in batch.outcomes if outcome.tunable in versions)
    return batch._replace(code_versions=versions, outcomes=outcomes)
