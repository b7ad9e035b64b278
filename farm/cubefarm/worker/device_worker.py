"""One device: it takes jobs and returns replies."""

import os
import secrets
from contextlib import suppress

import psutil

from cubefarm.backends import backend_named
from cubefarm.backends.cpu.thread_use import POOL_SIZES
from cubefarm.backends.device import Device
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.final import run_final
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.jobs import CallFailed, FinalDone, FinalJob, SweepJob, SweepReply, VoteJob, lack_of_room
from cubefarm.measure.metrics import final_with_metrics, trials_with_metrics
from cubefarm.measure.ranking import Crowded
from cubefarm.measure.regression import CheckJob, CheckResult, examine
from cubefarm.measure.session import RequestContext, Unsolved
from cubefarm.measure.trials import Trials
from cubefarm.measure.voting import hold_vote
from cubefarm.worker.compile_pool import CompilePool
from cubefarm.worker.deadline import SETUP_SECONDS
from cubefarm.worker.process import start_forkserver
from cubefarm.worker.settings import Allocation, Settings
from cubefarm.worker.supervisor import Builder, Supervisor

_OWNER = "CUBEFARM_WORKER"  # in the environment of every process that descends from a worker
_TIMEOUT_FACTOR, _LEAST_TIMEOUT = 20, 5.0
_FIRST_TIMEOUT = 60.0  # before any variant of the call has been timed
_STAND_IN_SECONDS = 120.0
_REFERENCE_FACTOR, _LEAST_REFERENCE_SECONDS = 20, 10.0  # of --timeout: references are often slow


def take_over_process(allocation: Allocation, settings: Settings) -> None:
    """Gives this process's cores, environment and forkserver to one worker, whose children inherit them."""
    os.sched_setaffinity(0, allocation.spare_cores or allocation.cores)
    os.environ.update(dict.fromkeys(POOL_SIZES, str(len(allocation.cores))))
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"  # 2**20 cycles; else its idle threads spin under the next variant
    for variable in ("CUBEFARM_CACHE", "CUBEFARM_RECORD"):  # they are for applications
        os.environ.pop(variable, None)
    os.environ[_OWNER] = secrets.token_hex(8)
    start_forkserver(settings.preload)


def end_strays() -> None:
    """Kills what the variants of this process's worker have started and left, even outside their process group."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(_OWNER) == os.environ[_OWNER]:
                process.kill()


class DeviceWorker:
    """Has one child that checks and times, and others that compile for it."""

    def __init__(self, allocation: Allocation, settings: Settings, shared_build: Builder | None = None) -> None:
        """`shared_build` gets binaries from elsewhere, and may turn to this worker's `compile_pool`."""
        self._allocation, self._settings = allocation, settings
        compiling = allocation._replace(cores=allocation.spare_cores or allocation.cores)
        self.compile_pool = CompilePool(compiling, len(allocation.spare_cores) or 1, settings)
        self._build = shared_build or self.compile_pool.build
        self._session = Supervisor(allocation, settings, self._build)
        self._trials = Trials(self._session, compiles_ahead=bool(allocation.spare_cores))

    async def identify(self) -> Device:
        return await self._session.identify()

    async def run(self, job: SweepJob | CheckJob) -> SweepReply | CheckResult:
        return await (self._check(job) if isinstance(job, CheckJob) else self._sweep(job))

    def close(self) -> None:
        self._session.restart()
        self.compile_pool.close()

    async def _sweep(self, job: SweepJob) -> SweepReply:
        backend = backend_named(self._allocation.kind)
        # An accelerator refuses at once by itself, and only a child may ask for its size.
        if backend.runs_on_cores and (error := lack_of_room(job.call, backend.room(self._allocation.memory))):
            return CallFailed(error)
        context = self._context(CaseId(job.call, uncompared=job.uncompared), job, job.run_seconds)
        try:
            if isinstance(job, VoteJob):
                return await hold_vote(self._session, context, job.everyone, job.left_out)
            if isinstance(job, FinalJob):
                final = await run_final(self._session, job, context)
                return await final_with_metrics(self._session, context, final, job.metric_times)
            trials = await self._trials.run(job, context)
            return await trials_with_metrics(self._session, context, trials) if job.has_metrics else trials
        except Crowded:
            return FinalDone((), None, must_move=True)
        except Unsolved as error:
            return CallFailed(str(error), device_suspect=True)
        except Failure as failure:
            culprit = "loading the call or its configs" if isinstance(job, VoteJob) else "`key` or the reference"
            return CallFailed(f"{culprit} failed: {failure.message}", device_suspect=True)

    async def _check(self, job: CheckJob) -> CheckResult:
        base = Supervisor(self._allocation, self._settings._replace(folders=self._settings.base_folders), self._build)
        context = self._context(CaseId(job.call, draw=2), job, None)
        with suppress(Failure):  # the check meets the same failure, and reports it
            is_voted = await self._session.run(context, Bench.is_voted) if job.call.values else False
            if is_voted:
                vote = await hold_vote(self._session, context)
                context.case = context.case._replace(uncompared=vote.uncompared)
                context.stand_ins = [vote.speaker] if vote.speaker else context.stand_ins
        return await examine(job, context, self._session, base)

    def _context(self, case: CaseId, job: SweepJob | CheckJob, run_seconds: float | None) -> RequestContext:
        if timeout := self._settings.timeout:
            limit = timeout
            reference_limit = timeout if job.stand_ins else max(timeout * _REFERENCE_FACTOR, _LEAST_REFERENCE_SECONDS)
        else:
            limit = max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * run_seconds) if run_seconds else _FIRST_TIMEOUT
            reference_limit = _STAND_IN_SECONDS if job.stand_ins else SETUP_SECONDS
        return RequestContext(case, list(job.stand_ins), limit, reference_limit)
