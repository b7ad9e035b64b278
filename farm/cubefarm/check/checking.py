"""From a cache to a line for each of its entries."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from cubefarm.check.driver import CheckDriver, Line
from cubefarm.check.revision import Revision, copy_of
from cubefarm.cluster.farm import Farm
from cubefarm.declare.project import NoSuchSet, find_set, import_roots, search_in, source_files
from cubefarm.errors import BadInput
from cubefarm.measure.jobs import CheckJob, CheckResult, Result
from cubefarm.runtime.lookup import staleness
from cubefarm.runtime.tunable_set import TunableSet
from cubefarm.store.cache import Cache, Entry, StoredChoice
from cubefarm.sweep.candidates import oracles_of
from cubefarm.worker import machine
from cubefarm.worker.settings import Settings

_NOT_RUN = "not run: no such device was used"
_FALSE_ALARMS = 0.01  # of a whole check, were every call exactly at the threshold


def run_check(
    path: Path, base: str | None, threshold: float, kind: str | None, threads: int | None, address: str | None
) -> list[Line]:
    """Worst first."""
    entries = list(Cache.read(path).entries())
    if not entries:
        raise BadInput(f"{path} has no entries to check")
    folders = tuple(dict.fromkeys(map(str, (Path.cwd(), *path.absolute().parents[:2]))))
    search_in(folders)
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"  # into the user's checkout
    with copy_of(base) if base else nullcontext() as revision:
        sets = _sets(entries)
        lines, checkups = [], []
        for entry in (entries := _most_current(entries, sets)):
            tunables = sets[entry.op]
            if isinstance(tunables, str):
                lines.append(Line(entry, entry.device, CheckResult(Result.SKIPPED if base else Result.STALE, tunables)))
            elif finding := _without_running(entry, tunables, revision):
                lines.append(Line(entry, entry.device, finding))
            else:
                compared = threshold if revision and _base_file(entry, revision).exists() else None
                winner, oracles = entry.choices[0], oracles_of(tunables, entry.device.kind)
                fallbacks = tuple(c.variant for c in entry.choices[1:] if _is_checked(tunables, c, revision))
                shipped = None if revision else frozenset(program for c in entry.choices for program in c.binaries)
                terms = winner.seconds, compared, _FALSE_ALARMS / len(entries), shipped
                checkups.append((entry, CheckJob(entry.call, winner.variant, fallbacks, oracles, *terms)))
        found = [tunables for tunables in sets.values() if not isinstance(tunables, str)]
        settings = Settings(folders, base_folders=_base_folders(folders, found, revision))
        lines += _on_devices(checkups, found, settings, kind, threads, address)
    if base and all(line.finding.detail == _NOT_RUN for line in lines):
        raise BadInput(f"nothing was compared: the entries are for {entries[0].device}, and no such device was used")
    order = list(Result)
    return sorted(
        lines, key=lambda line: (order.index(line.finding.result), -(line.finding.change or (0,))[0], line.entry.call)
    )


def _sets(entries: list[Entry]) -> dict[str, TunableSet | str]:
    """By op; for one that is gone, why."""
    sets: dict[str, TunableSet | str] = {}
    for op in dict.fromkeys(entry.op for entry in entries):
        try:
            sets[op] = find_set(op)
        except NoSuchSet as error:
            sets[op] = str(error)
    return sets


def _most_current(entries: list[Entry], sets: dict[str, TunableSet | str]) -> list[Entry]:
    """A merged cache may hold entries for several versions of the code."""

    def rank(entry: Entry) -> tuple[bool, float]:
        tunables = sets[entry.op]
        return not isinstance(tunables, str) and not staleness(tunables, entry.choices[0]), entry.measured

    return list({(entry.call, entry.device): entry for entry in sorted(entries, key=rank)}.values())


def _without_running(entry: Entry, tunables: TunableSet, revision: Revision | None) -> CheckResult | None:
    winner = entry.choices[0]
    if revision:
        gone = CheckResult(Result.SKIPPED, f"{winner.variant} no longer exists")
        return None if _is_checked(tunables, winner, revision) else gone
    relied_on = [winner, *(choice for choice in entry.choices if choice.serves_key)]
    reasons = filter(None, (staleness(tunables, choice) for choice in relied_on))
    return next((CheckResult(Result.STALE, reason) for reason in reasons), None)


def _is_checked(tunables: TunableSet, choice: StoredChoice, revision: Revision | None) -> bool:
    """Production runs what is current. Against a base, an edit is expected, so all that can still be run is."""
    if not revision:
        return not staleness(tunables, choice)
    tunable = tunables.tunables.get(choice.tunable)
    return tunables.has(choice.variant) or bool(tunable and tunable.default.keys() == choice.config.keys())


def _base_file(entry: Entry, revision: Revision) -> Path:
    module = sys.modules[entry.op.rpartition(".")[0]]
    if not (file := revision.counterpart(module.__file__ or "/")):
        raise BadInput(f"{module.__name__} comes from {module.__file__}, not from this checkout: pip install -e it")
    return file


def _base_folders(folders: tuple[str, ...], sets: list[TunableSet], revision: Revision | None) -> tuple[str, ...]:
    if not revision:
        return ()
    modules = source_files(sets)[0] | {Path(sys.modules[tunables.module].__file__ or "/") for tunables in sets}
    counterparts = [path for path in map(revision.counterpart, (*folders, *import_roots(modules))) if path]
    counterparts[0].mkdir(parents=True, exist_ok=True)  # children work there
    return tuple(dict.fromkeys(map(str, counterparts)))


def _on_devices(
    checkups: list[tuple[Entry, CheckJob]],
    sets: list[TunableSet],
    settings: Settings,
    kind: str | None,
    threads: int | None,
    address: str | None,
) -> list[Line]:
    groups = defaultdict(list)
    for entry, checkup in checkups:
        groups[entry.device.kind, entry.device.threads].append((entry, checkup))
    lines = []
    for (its_kind, its_threads), group in sorted(groups.items()):
        at_hand = bool(address) or (
            machine.has_gpu() if its_kind == "cuda" else its_threads <= machine.usable_cores(its_threads)
        )
        if at_hand and kind in (None, its_kind) and (its_kind == "cuda" or threads in (None, its_threads)):
            examiner = CheckDriver(group)
            with Farm(its_kind, its_threads or 1, address).running(sets, settings) as supply:
                asyncio.run(examiner.run(supply))
            lines += examiner.lines
    ran = {(line.entry.call, line.entry.device) for line in lines}
    not_run = CheckResult(Result.SKIPPED, _NOT_RUN)
    return lines + [
        Line(entry, entry.device, not_run) for entry, _ in checkups if (entry.call, entry.device) not in ran
    ]
