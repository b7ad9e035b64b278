"""The driver: it keeps every device at work until each call has a verdict."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.jobs import Report, lack_of_room
from cubefarm.store.journal import Batch, CallResult, Journal, Subject
from cubefarm.sweep.call_search import CallSearch
from cubefarm.sweep.history import SetHistory
from cubefarm.sweep.plan import Plan
from cubefarm.sweep.queue import Assignment, WorkQueue
from cubefarm.worker.protocol import ORPHAN_SECONDS, TaskScope, Worker, WorkerLost, WorkerSource

_SLOTS_WHEN_COMPILING_AHEAD = 3
_STRIKES = 3
_TICK = 1.0


@dataclass(eq=False)
class Slot:
    """Room for one job on a device. With several, one batch compiles while another runs."""

    worker: Worker
    study: CallSearch | None = None
    busy: bool = False


class Driver:
    def __init__(self, plan: Plan, journal: Journal, incumbents: dict[Subject, Variant]) -> None:
        self._plan, self._journal, self._incumbents = plan, journal, incumbents
        self.pools: dict[Device, WorkQueue] = {}
        self.slots: list[Slot] = []
        self.trials: Counter[str] = Counter()  # by worker
        self.started: float | None = None  # when the first device joined
        self.on_verdict: Callable[[CallResult], None] = lambda verdict: None
        self.on_notice: Callable[[str], None] = lambda notice: None
        self._idle: dict[Device, list[Slot]] = {}
        self._strikes: Counter[str] = Counter()
        self._orphaned: dict[Device, float] = {}  # since when a pool has had no device
        self._crew = TaskScope()

    @property
    def left(self) -> int:
        return sum(pool.left for pool in self.pools.values())

    def expect(self, device: Device, room: float = math.inf) -> WorkQueue:
        """The sweep is to cover this kind of device. Calls whose arrays take more than `room` are refused at once."""
        self._orphaned.pop(device, None)
        if device not in self.pools:
            calls, refusals = [], []
            for op, listed in self._plan.calls.items():
                by_text = {str(call): call for call in _middle_first(listed)}
                field = self._plan.field(op, device.kind)
                family = SetHistory(list(by_text), field, device, self._plan.options, self._journal, self._incumbents)
                for text, call in by_text.items():
                    if family.is_current(text):
                        continue
                    if room < math.inf and (error := lack_of_room(call, room)):
                        refusals.append(family.refusal(text, error))
                    else:
                        calls.append((text, family))
            total, budgeted = sum(map(len, self._plan.calls.values())), self._plan.options.budget is not None
            self.pools[device], self._idle[device] = WorkQueue(device, total, calls, budgeted), []
            for verdict in refusals:
                self._journal.add_verdict(verdict, ())
                self.on_verdict(verdict)
        return self.pools[device]

    def abandon(self, device: Device) -> None:
        self._orphaned[device] = time.monotonic()

    def join(self, worker: Worker) -> None:
        self.started = self.started or time.monotonic()
        pool = self.expect(worker.device)
        slots = [Slot(worker) for _ in range(_SLOTS_WHEN_COMPILING_AHEAD if worker.width else 1)]
        pool.workers.append(worker)
        self.slots += slots
        self._idle[worker.device] += slots
        self._dispatch(pool)

    async def run(self, supply: WorkerSource) -> None:
        """`supply` calls `expect` and `join` for as long as devices keep coming."""
        await self._crew.run(supply(self), self._keep_time())

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            for device, since in list(self._orphaned.items()):
                if time.monotonic() - since > ORPHAN_SECONDS and since > -math.inf and not self.pools[device].is_done:
                    self.on_notice(f"no {device} is left, and none came back in {ORPHAN_SECONDS:.0f} s")
                    self._orphaned[device] = -math.inf
            self._end_if_over()

    def _end_if_over(self) -> None:
        if self.pools and all(p.is_done or self._orphaned.get(d) == -math.inf for d, p in self.pools.items()):
            self._crew.finish()

    def _dispatch(self, pool: WorkQueue) -> None:
        budget, idle = self._plan.options.budget, self._idle[pool.device]
        if budget is not None and time.monotonic() - (self.started or 0) + pool.finals_seconds() >= budget:
            pool.run_out_of_time()
        for slot in idle[::-1]:  # the last to finish first: its call is the likeliest to have work
            if assignment := pool.take(slot.worker, slot.study):
                idle.remove(slot)
                if slot.study:
                    slot.study.rest()
                slot.study, slot.busy = assignment.study, True
                self._crew.start(self._work(pool, slot, assignment))
            elif not pool.returned:
                break
        for study in [study for study in pool.active if study.verdict]:
            self._conclude(pool, study)
        self._end_if_over()

    async def _work(self, pool: WorkQueue, slot: Slot, assignment: Assignment) -> None:
        worker, start = slot.worker, time.time()
        try:
            report = await worker.run(assignment.job)
        except WorkerLost as loss:
            pool.returned.append(assignment)
            self._drop(pool, worker, f"{worker.name} was lost, and its work moves elsewhere: {loss}")
        else:
            if report.doubtful and not assignment.doubted and pool.has_others(worker):
                pool.returned.append(Assignment(assignment.study, assignment.job, worker))
            else:
                self._absorb(pool, assignment, report, worker, start)
        slot.busy = False
        if worker in pool.workers:
            self._idle[pool.device].append(slot)
        self._dispatch(pool)

    def _absorb(self, pool: WorkQueue, assignment: Assignment, report: Report, worker: Worker, start: float) -> None:
        study, job, field = assignment.study, assignment.job, assignment.study.family.field
        self._plan.require_unedited()
        if not study.verdict:
            limits, final = self._plan.options.limits, job.final is not None
            stamps = field.stamps if final else {o.tunable: field.stamps[o.tunable] for o in report.outcomes}
            self._journal.add_batch(
                Batch(job.call, pool.device, worker.name, start, time.time(), stamps, limits, report.outcomes, final)
            )
        self.trials[worker.name] += len(report.outcomes)
        study.absorb(job, report)
        if study.verdict and study in pool.active:
            self._conclude(pool, study, report.binaries)
        if not report.doubtful:
            if any(outcome.seconds for outcome in report.outcomes):
                del self._strikes[worker.name]
            if suspect := assignment.doubted:
                self._strike(pool, suspect)

    def _conclude(self, pool: WorkQueue, study: CallSearch, binaries: tuple[tuple[str, bytes], ...] = ()) -> None:
        assert study.verdict
        pool.retire(study)
        if study.verdict is not study.standing:
            self._journal.add_verdict(study.verdict, binaries)
            self.on_verdict(study.verdict)

    def _strike(self, pool: WorkQueue, worker: Worker) -> None:
        self._strikes[worker.name] += 1
        if self._strikes[worker.name] >= _STRIKES and worker in pool.workers and pool.has_others(worker):
            worker.retire()
            self._drop(pool, worker, f"{worker.name} is retired: what fails there works on other devices")

    def _drop(self, pool: WorkQueue, worker: Worker, notice: str) -> None:
        if worker in pool.workers:
            pool.workers.remove(worker)
            self.slots = [slot for slot in self.slots if slot.worker is not worker]
            self._idle[pool.device][:] = [slot for slot in self._idle[pool.device] if slot.worker is not worker]
            self.on_notice(notice)


def _middle_first(calls: list[Call]) -> list[Call]:
    """The first search starts cold and teaches the rest, so it should be typical and not dear."""
    by_size = sorted(calls, key=lambda call: math.prod(size for array in call.arrays() for size in array.shape))
    return [call for _, call in sorted(enumerate(by_size), key=lambda item: abs(item[0] - (len(calls) - 1) // 2))]
