"""Hands the dry runs of a file's calls to a child on each core."""

import asyncio
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cubefarm.backends import HOST
from cubefarm.backends.cuda import absent
from cubefarm.calls.spec import Call
from cubefarm.compilers import imported_compilers
from cubefarm.declare.tunable import Variant
from cubefarm.measure.failure import Failure
from cubefarm.measure.session import Done
from cubefarm.offline.dry_run import DryResult, DryRun
from cubefarm.store.outcomes import Status
from cubefarm.sweep.candidates import Candidates
from cubefarm.worker import machine
from cubefarm.worker.process import ChildProcess, start_forkserver
from cubefarm.worker.settings import Allocation, Settings
from cubejit.cpu import host

_MISTAKES = (Status.CRASHED, Status.WRONG)  # in the host's code, where a config that is too large is no mistake


class Row(NamedTuple):
    call: Call
    variant: Variant
    result: DryResult


def variants_of(candidates: Candidates, most: int) -> list[Variant]:
    """Each tunable's default, and its space; or, of a space with more than `most` configs, a seeded sample."""
    variants = list(candidates.defaults)
    for name, space in candidates.spaces.items():
        rows = sorted(random.Random(0).sample(range(len(space)), min(most, len(space))))
        variants += [Variant(name, space[row]) for row in rows]
    return list({variant.identity: variant for variant in variants}.values())


async def dry_runs(
    work: list[tuple[Call, Variant]], architecture: str, settings: Settings, on_done: Callable[[], None]
) -> list[Row]:
    """In the order of `work`. The binaries go to the settings' `prebuilt` folder."""
    prebuilt = Path(str(settings.prebuilt))
    count = min(host.available_threads(), len(work))
    allocation = Allocation(HOST, tuple(os.sched_getaffinity(0)), (), machine.memory_share(count))
    of_compilers = [name for compiler in imported_compilers() for name in compiler.preload]
    start_forkserver((DryRun.__module__, *(name for name in of_compilers if name not in absent.HOST_LIBRARIES)))
    results: dict[int, DryResult] = {}

    async def take_turns(waiting: Iterator[tuple[int, tuple[Call, Variant]]]) -> None:
        child = ChildProcess(allocation, settings, counts_descendants=True)
        try:
            for index, (call, variant) in waiting:
                reply = await child.ask(DryRun(call, variant, architecture, prebuilt), settings.compile_timeout)
                if isinstance(reply, Failure):
                    results[index] = DryResult(reply.status, reply.message)
                else:
                    assert isinstance(reply, Done)
                    results[index] = reply.value
                on_done()
        finally:
            child.kill()

    waiting = enumerate(work)
    await asyncio.gather(*(take_turns(waiting) for _ in range(count)))
    return [Row(call, variant, results[index]) for index, (call, variant) in enumerate(work)]


def problems_in(rows: list[Row]) -> list[str]:
    """Of one call's rows, what should be mended before a sweep."""
    problems = []
    for name in dict.fromkeys(row.variant.tunable for row in rows):
        statuses = [row.result.status for row in rows if row.variant.tunable == name]
        if mistakes := sum(status in _MISTAKES for status in statuses):
            share = f" for {mistakes} of its {len(statuses)} configs" if len(statuses) > 1 else ""
            problems.append(f"the host code of {name} fails{share}")
        elif Status.COMPILE_ERROR in statuses and Status.OK not in statuses:
            problems.append(f"no config of {name} compiles and can launch")
    if not problems and not any(row.result.status == Status.OK or row.result.needs_gpu for row in rows):
        problems.append("no variant can launch")
    return problems
