"""From a cache to a line for each of its entries."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from cubefarm.backends import backend_named
from cubefarm.calls.parse import parse_call
from cubefarm.calls.recorded import FOLDER_SUFFIX
from cubefarm.check.driver import CheckDriver, CheckRow
from cubefarm.check.revision import Revision, copy_of
from cubefarm.cluster.farm import Farm
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.fingerprint import libraries
from cubefarm.declare.project import NoSuchSet, find_set, import_roots, search_in, source_files
from cubefarm.declare.voted import VotedSet
from cubefarm.errors import BadInput
from cubefarm.measure.regression import CheckJob, CheckResult
from cubefarm.measure.statistics import Result
from cubefarm.runtime.lookup import staleness
from cubefarm.store.cache import Cache
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.values import Values
from cubefarm.sweep.candidates import stand_ins_of
from cubefarm.worker.settings import Settings

_NOT_RUN = "not run: no such device was used"
_FALSE_ALARMS = 0.01  # of a whole check, were every call exactly at the threshold


def run_check(
    path: Path, base: str | None, threshold: float, kind: str | None, threads: int | None, address: str | None
) -> list[CheckRow]:
    """Worst first."""
    entries = list(Cache.read(path).entries())
    if not entries:
        raise BadInput(f"{path} has no entries to check")
    folders = tuple(dict.fromkeys(map(str, (Path.cwd(), *path.absolute().parents[:2]))))
    search_in(folders)
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"  # into the user's checkout
    with copy_of(base) if base else nullcontext() as revision:
        sets = _sets(entries)
        lines, jobs = [], []
        entries = _most_current(entries, sets)
        for entry in entries:
            op = sets[entry.op]
            if isinstance(op, str):
                lines.append(CheckRow(entry, entry.device, CheckResult(Result.SKIPPED if base else Result.STALE, op)))
            elif checked := _without_running(entry, op, revision):
                lines.append(CheckRow(entry, entry.device, checked))
            else:
                jobs.append((entry, _job(entry, op, revision, threshold, _FALSE_ALARMS / len(entries))))
        found = {name: op for name, op in sets.items() if not isinstance(op, str)}
        settings = Settings(folders, base_folders=_base_folders(folders, list(found.values()), revision))
        lines += _on_devices(jobs, found, settings, kind, threads, address)
    if base and all(line.checked.detail == _NOT_RUN for line in lines):
        raise BadInput(f"nothing was compared: the entries are for {entries[0].device}, and no such device was used")
    order, lines = list(Result), list(map(_with_new_versions, lines))
    return sorted(
        lines, key=lambda line: (order.index(line.checked.result), -(line.checked.change or (0,))[0], line.entry.call)
    )


def _with_new_versions(line: CheckRow) -> CheckRow:
    """An entry that passed under other libraries than its sweep's says so, since its times are the sweep's."""
    changes = libraries.changes(line.entry.libraries)
    if not changes or line.checked.result is not Result.OK or line.checked.detail:
        return line
    return line._replace(checked=line.checked._replace(detail=f"verified again: it was {'; '.join(changes)}"))


def _sets(entries: list[Entry]) -> dict[str, Declaration | str]:
    """By op; for one that is gone, why."""
    sets: dict[str, Declaration | str] = {}
    for entry in entries:
        if "values=" in entry.call and (values := parse_call(entry.call).values):
            Values.holding(values).require_whole(values)
    for name in dict.fromkeys(entry.op for entry in entries):
        try:
            sets[name] = find_set(name)
        except NoSuchSet as error:
            sets[name] = str(error)
    return sets


def _most_current(entries: list[Entry], sets: dict[str, Declaration | str]) -> list[Entry]:
    """A merged cache may hold entries for several versions of the code."""

    def rank(entry: Entry) -> tuple[bool, float]:
        op = sets[entry.op]
        return not isinstance(op, str) and not staleness(op, entry.choices[0], entry), entry.measured

    return list({(entry.call, entry.device): entry for entry in sorted(entries, key=rank)}.values())


def _job(entry: Entry, op: Declaration, revision: Revision | None, threshold: float, risk: float) -> CheckJob:
    winner, *fallbacks = entry.choices
    return CheckJob(
        call=parse_call(entry.call),
        choices=(winner, *(choice for choice in fallbacks if _is_checked(op, choice, entry, revision))),
        default=op.defaults(entry.device.kind)[0],
        stand_ins=stand_ins_of(op, entry.device.kind),
        threshold=threshold if revision and _is_in_base(entry, op, revision) else None,
        risk=risk,
        shipped=None if revision else frozenset(program for choice in entry.choices for program in choice.binaries),
    )


def _without_running(entry: Entry, op: Declaration, revision: Revision | None) -> CheckResult | None:
    winner = entry.choices[0]
    if revision:
        gone = CheckResult(Result.SKIPPED, f"{winner.variant} no longer exists")
        return None if _is_checked(op, winner, entry, revision) else gone
    relied_on = [winner, *(choice for choice in entry.choices if choice.serves_key)]
    reasons = filter(None, (staleness(op, choice, entry) for choice in relied_on))
    return next((CheckResult(Result.STALE, reason) for reason in reasons), None)


def _is_checked(op: Declaration, choice: StoredChoice, entry: Entry, revision: Revision | None) -> bool:
    """Production runs what is current. Against a base, an edit is expected, so all that can still be run is."""
    if not revision:
        return not staleness(op, choice, entry)
    tunable = op.tunables.get(choice.tunable)
    if not tunable or tunable not in op.tunables_for(entry.device.kind):
        return False
    return op.has(choice.variant) or tunable.default.keys() == choice.config.keys()


def _is_in_base(entry: Entry, op: Declaration, revision: Revision) -> bool:
    if not (name := op.module if isinstance(op, VotedSet) else entry.op.rpartition(".")[0]):
        return False  # both revisions would get the same copy of it
    module = sys.modules[name]
    if not (file := revision.counterpart(module.__file__ or "/")):
        raise BadInput(f"{module.__name__} comes from {module.__file__}, not from this checkout: pip install -e it")
    return file.exists()


def _base_folders(folders: tuple[str, ...], sets: list[Declaration], revision: Revision | None) -> tuple[str, ...]:
    if not revision:
        return ()
    modules = source_files(sets)[0] | {Path(sys.modules[op.module].__file__ or "/") for op in sets if op.module}
    counterparts = [path for path in map(revision.counterpart, (*folders, *import_roots(modules))) if path]
    counterparts[0].mkdir(parents=True, exist_ok=True)  # children work there
    with_values = [folder for folder in folders if any(Path(folder).glob(f"*{FOLDER_SUFFIX}"))]  # git ignores those
    return tuple(dict.fromkeys([*map(str, counterparts), *with_values]))


def _on_devices(
    jobs: list[tuple[Entry, CheckJob]],
    sets: dict[str, Declaration],
    settings: Settings,
    kind: str | None,
    threads: int | None,
    address: str | None,
) -> list[CheckRow]:
    """`kind` and `threads`, if given, leave out the entries of other devices."""
    groups: dict[str, dict[int, list[tuple[Entry, CheckJob]]]] = defaultdict(lambda: defaultdict(list))
    for entry, job in jobs:
        device = entry.device
        is_wanted = kind in (None, device.kind) and (not device.threads or threads in (None, device.threads))
        if is_wanted and (address or backend_named(device.kind).is_present(device.threads or 1)):
            groups[device.kind][device.threads or 1].append((entry, job))
    lines = []
    for its_kind, by_threads in sorted(groups.items()):
        with Farm(its_kind, address, sets, settings) as farm:
            for its_threads, group in sorted(by_threads.items()):
                driver = CheckDriver(group)
                asyncio.run(driver.run(farm.workers(its_threads, [job.call for _, job in group])))
                lines += driver.lines
    ran = {(line.entry.call, line.entry.device) for line in lines}
    not_run = CheckResult(Result.SKIPPED, _NOT_RUN)
    return lines + [
        CheckRow(entry, entry.device, not_run) for entry, _ in jobs if (entry.call, entry.device) not in ran
    ]
