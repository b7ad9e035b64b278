"""The driver: it keeps every device at work until each call has a result."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.jobs import FinalDone, FinalJob, SweepReply, TrialsDone, lack_of_room
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Batch, CallResult, Subject
from cubefarm.sweep.call_search import CallSearch
from cubefarm.sweep.history import SetHistory
from cubefarm.sweep.plan import Plan
from cubefarm.sweep.queue import Assignment, WorkQueue
from cubefarm.util.tasks import TaskScope
from cubefarm.util.text import counted, duration
from cubefarm.worker.protocol import ORPHAN_SECONDS, Worker, WorkerLost, WorkerSource, loss_notice

_SLOTS_WHEN_COMPILING_AHEAD = 3
_STRIKES = 3
_OVERRUN = 2  # times the budget, or the last forecast, from which a sweep says so beforehand
_TICK = 1.0


@dataclass(eq=False)
class Slot:
    """Room for one job on a device. With several, one batch compiles while another runs."""

    worker: Worker
    search: CallSearch | None = None
    busy: bool = False


class Driver:
    """Gives each kind of device its own queue of these calls, hands their jobs to workers, and journals the replies."""

    def __init__(
        self, plan: Plan, calls: list[Call], journal: Journal, incumbents: dict[Subject, Variant], budget: float | None
    ) -> None:
        self.calls = calls
        self._plan, self._journal, self._incumbents, self._budget = plan, journal, incumbents, budget
        self.queues: dict[Device, WorkQueue] = {}
        self.slots: list[Slot] = []
        self.trials: Counter[str] = Counter()  # by worker
        self.started: float | None = None  # when the first device joined
        self.on_result: Callable[[CallResult], None] = lambda result: None
        self.on_notice: Callable[[str], None] = lambda notice: None
        self._idle: dict[Device, list[Slot]] = {}
        self._strikes: Counter[str] = Counter()
        self._orphaned: dict[Device, float] = {}  # since when a queue has had no device
        self._given_up: set[Device] = set()
        self._foretold_seconds = _TICK
        self._tasks = TaskScope()

    @property
    def left(self) -> int:
        return sum(queue.left for queue in self.queues.values())

    def expect(self, device: Device, room: float = math.inf) -> WorkQueue:
        """The sweep is to cover this kind of device. Calls whose arrays take more than `room` are refused at once."""
        self._orphaned.pop(device, None)
        self._given_up.discard(device)
        if device in self.queues:
            return self.queues[device]
        by_op: dict[str, list[Call]] = {}
        for call in self.calls:
            by_op.setdefault(call.op, []).append(call)
        waiting, refusals = [], []
        for op, calls in by_op.items():
            candidates = self._plan.candidates(op, device.kind)
            history = SetHistory(
                _middle_first(calls), candidates, device, self._plan.options, self._journal, self._incumbents
            )
            for call in history.calls:
                if history.is_current(call):
                    continue
                if room < math.inf and (error := lack_of_room(call, room)):
                    refusals.append(history.refusal(call, error))
                else:
                    waiting.append((call, history))
        self.queues[device] = WorkQueue(device, len(self.calls), waiting, budgeted=self._budget is not None)
        self._idle[device] = []
        for result in refusals:
            self._journal.add_result(result, {})
            self.on_result(result)
        return self.queues[device]

    def abandon(self, device: Device) -> None:
        self._orphaned[device] = time.monotonic()

    def join(self, worker: Worker) -> None:
        self.started = self.started or time.monotonic()
        queue = self.expect(worker.device)
        slots = [Slot(worker) for _ in range(_SLOTS_WHEN_COMPILING_AHEAD if worker.width else 1)]
        queue.workers.append(worker)
        self.slots += slots
        self._idle[worker.device] += slots
        self._dispatch(queue)

    async def run(self, source: WorkerSource) -> None:
        """`source` calls `expect` and `join` for as long as devices keep coming."""
        await self._tasks.run(source(self), self._keep_time())

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            for device, since in list(self._orphaned.items()):
                if time.monotonic() - since > ORPHAN_SECONDS and not self.queues[device].is_done:
                    self.on_notice(f"no {device} is left, and none came back in {ORPHAN_SECONDS:.0f} s")
                    del self._orphaned[device]
                    self._given_up.add(device)
            self._end_if_over()

    def _end_if_over(self) -> None:
        if self.queues and all(queue.is_done or device in self._given_up for device, queue in self.queues.items()):
            self._tasks.finish()

    def _dispatch(self, queue: WorkQueue) -> None:
        idle = self._idle[queue.device]
        if self._budget is not None:
            self._keep_to_budget(queue, self._budget)
        for slot in idle[::-1]:  # the last to finish first: its call is the likeliest to have work
            if assignment := queue.take(slot.worker, slot.search):
                idle.remove(slot)
                if slot.search:
                    slot.search.rest()
                slot.search, slot.busy = assignment.search, True
                self._tasks.start(self._work(queue, slot, assignment))
            elif not queue.returned:
                break
        for search in [search for search in queue.active if search.result]:
            self._conclude(queue, search, {})
        self._end_if_over()

    def _keep_to_budget(self, queue: WorkQueue, budget: float) -> None:
        spent = time.monotonic() - (self.started or 0)
        if spent + queue.finals_seconds() >= budget:
            queue.run_out_of_time()
        whole_budget = self._plan.options.budget or budget  # this driver may have only a share
        if (least := queue.least_seconds()) > _OVERRUN * max(whole_budget, self._foretold_seconds):
            self._foretold_seconds = least
            self.on_notice(
                f"The sweep will overrun its budget: even with no search, it needs about {duration(math.ceil(least))} "
                f"to verify a choice for {counted(queue.left, 'call')}. "
                "Ctrl-C keeps the finished ones."
            )

    async def _work(self, queue: WorkQueue, slot: Slot, assignment: Assignment) -> None:
        worker, start = slot.worker, time.time()
        try:
            reply = await worker.run(assignment.job)
        except WorkerLost as loss:
            queue.returned.append(assignment)
            self._drop(queue, worker, loss_notice(worker, loss))
        else:
            if reply.device_suspect and not assignment.suspect and queue.has_others(worker):
                queue.returned.append(Assignment(assignment.search, assignment.job, worker))
            elif isinstance(reply, FinalDone) and reply.must_move:
                queue.returned.append(Assignment(assignment.search, assignment.job, crowded=worker))
            else:
                self._absorb(queue, assignment, reply, worker, start)
        slot.busy = False
        if worker in queue.workers:
            self._idle[queue.device].append(slot)
        self._dispatch(queue)

    def _absorb(
        self, queue: WorkQueue, assignment: Assignment, reply: SweepReply, worker: Worker, start: float
    ) -> None:
        search, job = assignment.search, assignment.job
        self._plan.require_unedited()
        if not search.result:
            is_final, versions = isinstance(job, FinalJob), search.history.candidates.code_versions(job.call)
            if not is_final:
                versions = {outcome.tunable: versions[outcome.tunable] for outcome in reply.outcomes}
            where = job.call.text, queue.device, worker.name, start, time.time()
            metrics = reply.metrics if isinstance(reply, (TrialsDone, FinalDone)) else ()
            limits = self._plan.options.limits
            self._journal.add_batch(Batch(*where, versions, limits, reply.outcomes, is_final, metrics))
        self.trials[worker.name] += len(reply.outcomes)
        if isinstance(job, FinalJob):
            queue.final_seconds = time.time() - start
        search.absorb(job, reply)
        if search.result and search in queue.active:
            self._conclude(queue, search, reply.binaries if isinstance(reply, FinalDone) else {})
        if not reply.device_suspect:
            if any(outcome.seconds for outcome in reply.outcomes):
                del self._strikes[worker.name]
            if assignment.suspect:
                self._strike(queue, assignment.suspect)

    def _conclude(self, queue: WorkQueue, search: CallSearch, binaries: dict[str, bytes]) -> None:
        assert search.result
        queue.retire(search)
        if search.result is not search.standing:
            self._journal.add_result(search.result, binaries)
            self.on_result(search.result)

    def _strike(self, queue: WorkQueue, worker: Worker) -> None:
        self._strikes[worker.name] += 1
        if self._strikes[worker.name] >= _STRIKES and worker in queue.workers and queue.has_others(worker):
            worker.retire()
            self._drop(queue, worker, f"{worker.name} is retired: what fails there works on other devices")

    def _drop(self, queue: WorkQueue, worker: Worker, notice: str) -> None:
        if worker in queue.workers:
            queue.workers.remove(worker)
            self.slots = [slot for slot in self.slots if slot.worker is not worker]
            self._idle[queue.device][:] = [slot for slot in self._idle[queue.device] if slot.worker is not worker]
            self.on_notice(notice)


def _middle_first(calls: list[Call]) -> list[Call]:
    """The first search starts cold and teaches the rest, so it should be typical and not dear.

    The smallest calls come last, so that no device is left with a long one while the others are idle.
    """
    by_size = sorted(calls, key=lambda call: math.prod(size for array in call.arrays() for size in array.shape))
    middle = (len(calls) - 1) // 2
    return by_size[middle:] + by_size[:middle][::-1]
