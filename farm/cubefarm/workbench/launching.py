"""Runs `cubefarm sweep` for `cf.sweep`, and reads what it found."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cubefarm.backends import HOST
from cubefarm.backends.arrays import arrays_in
from cubefarm.backends.arrays.describe import place_of
from cubefarm.calls.sweep_file import read_sweep_file
from cubefarm.declare.declaration import Declaration
from cubefarm.errors import BadInput, TuningWarning
from cubefarm.interchange.outcome_rows import outcome_rows, tried_variants
from cubefarm.interchange.rows import Row
from cubefarm.store.journal import JOURNAL_NAME, Journal
from cubefarm.sweep.lookalikes import lookalike_notes
from cubefarm.util.scratch import scratch_folder
from cubefarm.workbench.command import run_command
from cubefarm.workbench.listed import listed_among
from cubefarm.workbench.packing import as_arguments, write_calls

_CALLER = 5  # the frames from a warning up to whoever called `cf.sweep`


def sweep_set(op: Declaration, calls: Iterable[Any], out: Path, options: dict[str, Any], strict: bool) -> list[Row]:
    arguments = as_arguments(calls)
    if not options["device"]:
        kind = place_of(arrays_in(arguments)).kind
        if kind != HOST or (op.tunables_for(HOST) and arrays_in(arguments)):
            options = options | {"device": kind}
    with scratch_folder() as folder:  # private, and gone with the sweep: the values never reach `out`
        file = folder / "calls"
        write_calls(op, arguments, file)
        try:
            return _sweep(file, out, options, strict, op)
        except BadInput as error:
            raise BadInput(str(error).replace(f"{file}:", "call ")) from None


def sweep_file(file: Path, out: Path, options: dict[str, Any], strict: bool) -> list[Row]:
    return _sweep(file, out, options, strict, None)


def _sweep(file: Path, out: Path, options: dict[str, Any], strict: bool, op: Declaration | None) -> list[Row]:
    listed = read_sweep_file(file)
    run_command(["sweep", f"--out={out}", *_words(options), "--", str(file)])
    journal = Journal(out / JOURNAL_NAME)
    wanted = listed_among((call for call, _ in journal.subjects()), listed)
    subjects = [subject for subject in journal.subjects() if subject[0] in wanted]
    subjects.sort(key=lambda subject: (wanted[subject[0]], subject[1]))
    tried = [each for subject in subjects for each in tried_variants(journal, subject)]
    if op:
        tried = [each for each in tried if op.has(each.outcome.variant)]
    results = [journal.results[subject] for subject in subjects if subject in journal.results]
    entries = [result.entry for result in results if result.entry]
    lost = [f"No choice for {result.call} on {result.device}: {result.error}" for result in results if not result.entry]
    if strict and (lost or any(entry.faulty for entry in entries)):
        raise RuntimeError(lost[0] if lost else "a variant was wrong, crashed or timed out, and strict=True")
    _warn([*lost, *lookalike_notes(entries)])
    return outcome_rows(tried)


def _words(options: dict[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if value is True:
            words.append(f"--{name}")
        elif isinstance(value, list):
            words += [f"--{name}={each}" for each in value]
        elif value is not None and value is not False:
            words.append(f"--{name}={value}")
    return words


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, TuningWarning, stacklevel=_CALLER)
