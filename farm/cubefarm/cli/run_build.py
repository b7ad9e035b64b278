"""`cubefarm build`, from its file to its closing tables."""

import asyncio
import sys
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from cubefarm.backends.cuda import BACKEND
from cubefarm.calls.spec import Call
from cubefarm.calls.sweep_file import read_calls
from cubefarm.cli.run_sweep import INTERRUPTED
from cubefarm.declare.project import search_in
from cubefarm.declare.tunable import Variant
from cubefarm.errors import BadInput
from cubefarm.offline.building import Row, dry_runs, problems_in, variants_of
from cubefarm.offline.dry_run import go_offline, own_variants
from cubefarm.store.outcomes import Status
from cubefarm.store.prebuilt import PREBUILT_NAME
from cubefarm.sweep.faults import without_numbers
from cubefarm.sweep.plan import Options, Plan
from cubefarm.util.text import counted, duration, fitted
from cubefarm.worker.settings import Settings

_HEADINGS = ("variant", "status", "kernel", "registers", "spill bytes", "shared bytes", "grid", "block")
_MOST_LAUNCHES = 8  # of a variant
_MOST_LINES = 12  # of a message


def run_build(file: Path, architecture: str, out: Path, skip: tuple[str, ...], sample: int, limit: float) -> int:
    """Returns the exit status."""
    start, calls = time.monotonic(), read_calls(file)
    go_offline(architecture)
    folders = tuple(dict.fromkeys([str(Path.cwd()), str(file.absolute().parent)]))
    search_in(folders)
    work = _work(Plan(calls, Options(skip=skip)), sample)
    (prebuilt := out.absolute() / PREBUILT_NAME).mkdir(parents=True, exist_ok=True)
    settings = Settings(folders, compile_timeout=limit, prebuilt=str(prebuilt))
    console = Console(stderr=True)
    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task(f"Building for {architecture}", total=len(work))
            rows = asyncio.run(dry_runs(work, architecture, settings, lambda: progress.advance(bar)))
    except KeyboardInterrupt:
        print(f"Interrupted. {prebuilt} has the finished binaries; run again to go on.", file=sys.stderr)
        return INTERRUPTED
    problems = []
    for call, group in groupby(rows, key=lambda row: row.call):
        own = list(group)
        print(f"{call} for {architecture}\n{_table(own)}\n{_messages(own)}")
        problems += [f"{call}: {problem}" for problem in problems_in(own)]
    tally = ", ".join(f"{count} {status}" for status, count in Counter(map(_status, rows)).most_common())
    seconds = duration(time.monotonic() - start)
    print(f"Built {counted(len(rows), 'variant')} in {seconds}: {tally}. A sweep into {out} takes the binaries.")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


def _work(plan: Plan, sample: int) -> list[tuple[Call, Variant]]:
    variants = {}
    for name, op in plan.sets.items():
        if not any(tunable.name not in plan.options.skip for tunable in op.tunables_for(BACKEND.kind)):
            print(f"{name} has no tunable for a GPU, and is left out.", file=sys.stderr)
            continue
        candidates = plan.candidates(name, BACKEND.kind)
        variants[name] = variants_of(candidates, sample)
        for tunable, space in candidates.spaces.items():
            if len(space) > sample:
                print(f"Building {sample:,} of the {len(space):,} configs of {tunable} (--sample).", file=sys.stderr)
    if not variants:
        raise BadInput("there is nothing to build")
    work = []
    for call in dict.fromkeys(plan.calls_on(BACKEND)):
        if call.op in variants:
            own = own_variants(call, plan.sets[call.op])
            work += [(call, variant) for variant in (own[:sample] if own else variants[call.op])]
    return work


def _status(row: Row) -> str:
    return "needs a GPU" if row.result.needs_gpu else row.result.status


def _table(rows: list[Row]) -> str:
    """A line for each different launch of a variant."""
    lines = [list(_HEADINGS)]
    for row in rows:
        first = [str(row.variant), _status(row)]
        for launch in row.result.launches[:_MOST_LAUNCHES]:
            used = launch.resources
            figures = map(str, (used.registers, used.spill_bytes, used.shared_bytes))
            lines.append([*first, launch.kernel, *figures, _sizes(launch.grid), _sizes(launch.block)])
            first = ["", ""]
        if not row.result.launches:
            lines.append(first + [""] * (len(_HEADINGS) - len(first)))
    return fitted(lines, right=(3, 4, 5))


def _sizes(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1")


def _messages(rows: list[Row]) -> str:
    """One of each kind, with the first variant that has it. Refusals come last, since they are seldom mistakes."""
    kinds: dict[tuple[str, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: row.result.status == Status.UNSUPPORTED):
        if row.result.status != Status.OK:
            kinds.setdefault((row.variant.tunable, without_numbers(row.result.message)), []).append(row)
    text = ""
    for first, *others in kinds.values():
        message = "\n    ".join(first.result.message.splitlines()[:_MOST_LINES])
        text += f"  {first.variant}{f' and {len(others)} more' if others else ''}: {_status(first)}: {message}\n"
    return text
