"""`cubefarm sweep`, from its file to its closing table."""

import asyncio
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call
from cubefarm.calls.sweep_file import SweepFile, read_sweep_file
from cubefarm.cli.progress import Progress
from cubefarm.cli.summary import print_models, print_summary
from cubefarm.cluster.farm import Farm
from cubefarm.declare.project import search_in
from cubefarm.report.page import write_sweep_report
from cubefarm.store import folder
from cubefarm.store.cache import CACHE_NAME
from cubefarm.store.prebuilt import prebuilt_in
from cubefarm.sweep.driver import Driver
from cubefarm.sweep.learning import learn
from cubefarm.sweep.phases import Phase, phases
from cubefarm.sweep.plan import Options, Plan
from cubefarm.sweep.rounds import rounds
from cubefarm.util.text import counted, duration
from cubefarm.worker.protocol import WorkerSource
from cubefarm.worker.settings import Settings

INTERRUPTED = 130
_MOST_NAMED_WORKERS = 8
_WORTH_RESUMING = 0.25  # of the budget


def run_sweep(file: Path, out: Path, options: Options, kind: str | None, address: str | None) -> int:
    """Returns the exit status."""
    start, listed = time.monotonic(), read_sweep_file(file)
    folders = tuple(dict.fromkeys([str(Path.cwd()), str(file.absolute().parent)]))
    search_in(folders)
    plan = Plan(listed.calls, options)
    settings = Settings(folders, (), *options.limits, prebuilt=prebuilt_in(out))
    with folder.held(out) as results:
        sweep = _Sweep(plan, results, is_local=not address)
        try:
            with Farm(kind, address, plan.sets, settings) as farm:
                sweep.run(listed, farm)
                models = learn(plan, sweep.devices(), results)
        except (KeyboardInterrupt, asyncio.CancelledError):
            print(f"Interrupted. {out / CACHE_NAME} has the finished calls; run again to go on.", file=sys.stderr)
            write_sweep_report(results, measured=bool(sweep.trials()), in_a_hurry=True)
            return INTERRUPTED
        finally:
            if sweep.drivers:
                results.write_cache()
        write_sweep_report(results, measured=bool(sweep.trials()))
    all_chosen = print_summary(sweep.drivers, results.journal, by_size=bool(listed.ranged))
    print_models(models)
    trials = sorted(sweep.trials().items())[:_MOST_NAMED_WORKERS]
    work = "".join(f"; {name} tried {counted(count, 'variant')}" for name, count in trials)
    idle = "; all was up to date" if all_chosen else ""
    print(f"Wrote {out / CACHE_NAME} in {duration(time.monotonic() - start)}{work or idle}.")
    return 0 if all_chosen else 1


class _Sweep:
    """Runs a driver for each phase of each round, and shares the budget among them."""

    def __init__(self, plan: Plan, results: folder.Folder, is_local: bool) -> None:
        self._plan, self._results, self._is_local = plan, results, is_local
        self._budget_left = plan.options.budget
        self.drivers: list[Driver] = []

    def trials(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for driver in self.drivers:
            total.update(driver.trials)
        return total

    def devices(self) -> list[Device]:
        return list(dict.fromkeys(device for driver in self.drivers for device in driver.queues))

    def run(self, listed: SweepFile, farm: Farm) -> None:
        for calls, share in rounds(listed, self._results.journal):
            if self._budget_left is None:
                self._run_round(self._plan.calls_on(farm.backend, calls), farm)
                continue
            kept_back = self._budget_left * (1 - share)
            self._budget_left -= kept_back
            self._run_round(self._plan.calls_on(farm.backend, calls), farm)
            self._budget_left += kept_back
            if self._budget_left <= 0:
                break

    def _run_round(self, calls: list[Call], farm: Farm) -> None:
        budget = self._budget_left
        threads = self._plan.options.threads if farm.backend.runs_on_cores else 1
        phase = None
        for phase in phases(calls, threads, farm.core_counts, self._results.journal):
            self._run_phase(phase, farm)
        left = self._budget_left
        if phase and phase.may_be_followed and budget and left and left > _WORTH_RESUMING * budget:
            self._run_phase(phase._replace(may_be_followed=False), farm)  # nothing needed the time that was kept back

    def _run_phase(self, phase: Phase, farm: Farm) -> None:
        budget = self._budget_left and max(self._budget_left, 0.0)
        if budget and phase.may_be_followed:
            budget /= 2
        driver = Driver(self._plan, phase.calls, self._results.journal, self._results.incumbents(), budget)
        progress = Progress(driver)
        for device in dict.fromkeys(farm.known_devices(phase.threads)):
            driver.expect(device, farm.room(phase.threads))
        self.drivers.append(driver)
        if driver.left or not self._is_local:
            if self._is_local and not any(each.started for each in self.drivers):  # a cluster works on a copy
                self._plan.watch_for_edits()
            asyncio.run(_drive(driver, farm.workers(phase.threads, phase.calls), progress))
        if self._budget_left is not None and driver.started:
            self._budget_left -= time.monotonic() - driver.started  # an overrun comes out of the later rounds


async def _drive(driver: Driver, workers: WorkerSource, progress: Progress) -> None:
    showing = asyncio.create_task(progress.show())
    sweep = asyncio.create_task(driver.run(workers))
    for interruption in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(interruption, sweep.cancel)
    try:
        await sweep
    finally:
        showing.cancel()
