"""`cubefarm sweep`, from its file to its closing table."""

import asyncio
import signal
import sys
import time
from pathlib import Path

from cubefarm.calls.sweep_file import read_calls
from cubefarm.cli.progress import Progress
from cubefarm.cli.summary import print_summary
from cubefarm.cluster.farm import Farm
from cubefarm.declare.project import search_in
from cubefarm.report.page import write_sweep_report
from cubefarm.store import folder
from cubefarm.store.cache import CACHE_NAME
from cubefarm.sweep.driver import Driver
from cubefarm.sweep.plan import Options, Plan
from cubefarm.util.text import counted, duration
from cubefarm.worker.protocol import WorkerSource
from cubefarm.worker.settings import Settings

INTERRUPTED = 130


def run_sweep(file: Path, out: Path, options: Options, kind: str | None, threads: int, address: str | None) -> int:
    """Returns the exit status."""
    start, calls = time.monotonic(), read_calls(file)
    folders = tuple(dict.fromkeys([str(Path.cwd()), str(file.absolute().parent)]))
    search_in(folders)
    plan, farm = Plan(calls, options), Farm(kind, threads, address)
    with folder.held(out) as results:
        driver = Driver(plan, results.journal, results.incumbents())
        progress = Progress(driver)
        for device in farm.known_devices:
            driver.expect(device, farm.room)
        try:
            if driver.left or address:
                if not address:  # a cluster works on a copy
                    plan.watch_for_edits()
                with farm.running(list(plan.sets.values()), Settings(folders, (), *options.limits)) as supply:
                    asyncio.run(_drive(driver, supply, progress))
        except (KeyboardInterrupt, asyncio.CancelledError):
            print(f"Interrupted. {out / CACHE_NAME} has the finished calls; run again to go on.", file=sys.stderr)
            write_sweep_report(results, measured=bool(driver.trials), in_a_hurry=True)
            return INTERRUPTED
        finally:
            results.write_cache()
        write_sweep_report(results, measured=bool(driver.trials))
    all_chosen = print_summary([str(call) for _, call in calls], driver, results.journal)
    idle = "; all was up to date" if all_chosen else ""
    work = "".join(f"; {name} tried {counted(count, 'variant')}" for name, count in sorted(driver.trials.items())[:8])
    print(f"Wrote {out / CACHE_NAME} in {duration(time.monotonic() - start)}{work or idle}.")
    return 0 if all_chosen else 1


async def _drive(driver: Driver, supply: WorkerSource, progress: Progress) -> None:
    showing = asyncio.create_task(progress.show())
    sweep = asyncio.create_task(driver.run(supply))
    for interruption in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(interruption, sweep.cancel)
    try:
        await sweep
    finally:
        showing.cancel()
