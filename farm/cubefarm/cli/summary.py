"""What a sweep prints at its end."""

import sys
from collections import defaultdict

from cubefarm.cli.tables import choices_table
from cubefarm.store.cache import latest_entries
from cubefarm.store.journal import Journal
from cubefarm.store.models import StoredModel
from cubefarm.store.outcomes import Subject
from cubefarm.sweep import faults
from cubefarm.sweep.driver import Driver
from cubefarm.sweep.lookalikes import lookalike_notes
from cubefarm.util.text import counted


def print_summary(drivers: list[Driver], journal: Journal, by_size: bool) -> bool:
    """Says whether every call has a choice. The table is in the order of the sweep file, unless `by_size`."""
    finished: dict[Subject, bool] = {}
    for driver in drivers:
        for device, queue in driver.queues.items():
            left = set(queue.unfinished())
            finished |= {(call.text, device): call not in left for call in driver.calls}
    results = [journal.results[subject] for subject in finished if finished[subject]]
    if entries := [result.entry for result in results if result.entry]:
        print(choices_table(latest_entries(entries) if by_size else entries), end="\n\n")
    for note, (first, *others) in faults.grouped_notes(results).items():
        more = f" and {counted(len(others), 'more call')}" if others else ""
        print(f"{first}{more}\n  {note}\n")
    for note in lookalike_notes(entries):
        print(note, end="\n\n")
    sys.stdout.flush()
    errors = {(result.call, result.device): str(result.error) for result in results if not result.entry}
    errors |= {subject: "no device was left" for subject in finished if not finished[subject]}
    _print_errors(errors)
    return not errors


def print_models(models: list[StoredModel]) -> None:
    for stored in models:
        if not (regret := stored.regret):
            continue
        has_siblings = sum((other.set_name, other.device) == (stored.set_name, stored.device) for other in models) > 1
        which = f" for calls like {stored.forms[0]}" if has_siblings else ""
        verdict = "The cache has the model." if regret.beats_default else "That is no clear gain, so it is left out."
        print(
            f"Model of {stored.set_name}{which} on {stored.device}\n"
            f"  On {counted(regret.calls, 'held-out call')} its regret is {regret.model:.1%}, "
            f"and the default's is {regret.default:.1%}. {verdict}\n"
        )


def _print_errors(errors: dict[Subject, str]) -> None:
    """Of those that differ only in their numbers, the first stands for all."""
    alike = defaultdict(list)
    for (call, device), error in errors.items():
        alike[device, faults.without_numbers(error)].append(call)
    for (device, _), (first, *others) in alike.items():
        likewise = "".join(f"\n  Likewise {call}" for call in others)
        print(f"No choice for {first} on {device}: {errors[first, device]}{likewise}\n", file=sys.stderr)
