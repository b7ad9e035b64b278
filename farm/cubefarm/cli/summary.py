"""What a sweep prints at its end."""

import re
import sys
from collections import defaultdict

from cubefarm.cli.tables import choices_table
from cubefarm.store.journal import Journal, Subject
from cubefarm.sweep import faults
from cubefarm.sweep.driver import Driver
from cubefarm.util.text import counted


def print_summary(calls: list[str], driver: Driver, journal: Journal) -> bool:
    """Says whether every call has a choice."""
    unfinished = {(call, device) for device, pool in driver.pools.items() for call in pool.unfinished()}
    subjects = [(call, device) for device in driver.pools for call in calls]
    verdicts = [journal.verdicts[subject] for subject in subjects if subject not in unfinished]
    if entries := [verdict.entry for verdict in verdicts if verdict.entry]:
        print(choices_table(entries), end="\n\n")
    for note, (first, *others) in faults.grouped_notes(verdicts).items():
        more = f" and {counted(len(others), 'more call')}" if others else ""
        print(f"{first}{more}\n  {note}\n")
    sys.stdout.flush()
    errors = {(verdict.call, verdict.device): str(verdict.error) for verdict in verdicts if not verdict.entry}
    _print_errors(errors | dict.fromkeys(unfinished, "no device was left"))
    return not (errors or unfinished)


def _print_errors(errors: dict[Subject, str]) -> None:
    """Of those that differ only in their numbers, the first stands for all."""
    alike = defaultdict(list)
    for (call, device), error in errors.items():
        alike[device, re.sub(r"-?\d[\d.,e+-]*", "", error)].append(call)
    for (device, _), (first, *others) in alike.items():
        likewise = "".join(f"\n  Likewise {call}" for call in others)
        print(f"No choice for {first} on {device}: {errors[first, device]}{likewise}\n", file=sys.stderr)
