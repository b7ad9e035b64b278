"""`cubefarm try`, from its call to its verdict."""

import faulthandler
import sys
from pathlib import Path

from cubefarm.backends import backend_named, preferred_backend
from cubefarm.calls.parse import parse_call
from cubefarm.declare.project import search_in
from cubefarm.measure.failure import traceback_of
from cubefarm.sweep.plan import Options, Plan
from cubefarm.util.output import stop_buffering_lines
from cubefarm.util.text import duration, figure
from cubefarm.workbench.settings import Wanted
from cubefarm.workbench.trying import Failed, Passed, try_variant


def run_try(
    text: str, tunable: str | None, settings: tuple[str, ...], kind: str | None, arrays: str | None, debug: bool
) -> int:
    """Returns the exit status."""
    faulthandler.enable(2)
    stop_buffering_lines()
    search_in([str(Path.cwd())])
    written = parse_call(text)
    plan = Plan([("the call", written)], Options(arrays=arrays))
    backend = backend_named(kind) if kind else preferred_backend()
    (call,), op = plan.calls_on(backend), plan.sets[written.op]
    verdict = try_variant(op, call, backend, Wanted.of(op, backend.kind, tunable, settings))
    if isinstance(verdict, Passed):
        _print_passed(verdict)
        if not op.has(verdict.variant):
            print("This config is outside the tunable's space, so a sweep would not try it.")
        return 0
    _print_failed(verdict)
    if debug and verdict.error:
        import pdb

        pdb.post_mortem(verdict.error.__traceback__)
    return 1


def _print_passed(verdict: Passed) -> None:
    timing = verdict.trial.timing
    figures = [duration(timing.seconds), f"spread {timing.spread:.1%}"]
    figures += [f"{figure(value)} {name}" for name, value in verdict.metrics.items() if value is not None]
    if used := verdict.trial.resources:
        figures.append(f"{used.registers} registers, {used.spill_bytes} spill bytes, {used.shared_bytes} shared bytes")
    print(f"{verdict.variant}: ok, {', '.join(figures)}\non {verdict.device}", *verdict.notes, sep="\n")


def _print_failed(verdict: Failed) -> None:
    if verdict.output:
        print(verdict.output)
    if verdict.error:
        print(traceback_of(verdict.error), file=sys.stderr)
    print(verdict.reason, file=sys.stderr)
