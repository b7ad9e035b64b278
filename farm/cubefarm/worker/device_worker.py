"""One device: it takes jobs and returns reports."""

import os

from cubefarm.backends.device import Device
from cubefarm.calls.parse import parse_call
from cubefarm.measure.failure import Failure
from cubefarm.measure.final import Final
from cubefarm.measure.jobs import CaseId, CheckJob, CheckResult, Job, Report, lack_of_room
from cubefarm.measure.regression import examine
from cubefarm.measure.trials import Trials
from cubefarm.worker.compile_pool import CompilePool
from cubefarm.worker.process import start_forkserver
from cubefarm.worker.settings import Allocation, Settings
from cubefarm.worker.supervisor import Build, RequestContext, Supervisor, Unsolved

_TIMEOUT_FACTOR, _LEAST_TIMEOUT = 20, 5.0
_FIRST_TIMEOUT = 60.0  # before any variant of the call has been timed
_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "CUBEJIT_THREADS")


class DeviceWorker:
    """It takes over the process: its cores, its environment and its forkserver."""

    def __init__(self, seat: Allocation, settings: Settings, shared_build: Build | None = None) -> None:
        """`shared_build` gets binaries from elsewhere, and may turn to this station's `builders`."""
        os.sched_setaffinity(0, seat.spare_cores or seat.cores)
        os.environ.update(dict.fromkeys(_THREAD_POOLS, str(len(seat.cores))))
        os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"  # 2**20 cycles; else its idle threads spin under the next variant
        for variable in ("CUBEFARM_CACHE", "CUBEFARM_RECORD"):  # they are for applications
            os.environ.pop(variable, None)
        start_forkserver(settings.preload)
        self._seat, self._settings = seat, settings
        self.builders = CompilePool(seat.spare_cores or seat.cores, len(seat.spare_cores) or 1, seat.memory, settings)
        self._build = shared_build or self.builders.build
        self._runner = Supervisor(seat, settings, self._build)
        self._trials = Trials(self._runner, compiles_ahead=bool(seat.spare_cores))

    async def identify(self) -> Device:
        return await self._runner.identify()

    async def run(self, job: Job | CheckJob) -> Report | CheckResult:
        if isinstance(job, CheckJob):
            base = self._settings._replace(folders=self._settings.base_folders)
            errand = RequestContext(
                CaseId(job.call, draw=2), list(job.oracles), self._settings.timeout or _FIRST_TIMEOUT
            )
            return await examine(job, errand, self._runner, Supervisor(self._seat, base, self._build))
        # A GPU refuses at once by itself.
        if self._seat.kind == "cpu" and (error := lack_of_room(parse_call(job.call), self._seat.memory / 2)):
            return Report(error=error)
        errand = RequestContext(CaseId(job.call), list(job.oracles), self._limit(job))
        try:
            if job.final:
                return await Final(self._runner, job, job.final, errand).run()
            return await self._trials.run(job, errand)
        except Unsolved as error:
            return Report(error=str(error), doubtful=True)
        except Failure as failure:
            return Report(error=f"`key` or the reference failed: {failure.message}", doubtful=True)

    def close(self) -> None:
        self._runner.close()
        self.builders.close()

    def _limit(self, job: Job) -> float:
        usual = job.default_seconds or job.best_seconds
        return self._settings.timeout or (max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * usual) if usual else _FIRST_TIMEOUT)
