"""Shares the entries of a cache among devices, and gathers what they find."""

import asyncio
import sys
from collections.abc import Callable
from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.errors import BadInput
from cubefarm.measure.regression import CheckJob, CheckResult
from cubefarm.store.entries import Entry
from cubefarm.util.tasks import TaskScope
from cubefarm.worker.protocol import ORPHAN_SECONDS, Worker, WorkerLost, WorkerSource, loss_notice


class CheckRow(NamedTuple):
    entry: Entry
    device: Device  # where it was checked
    checked: CheckResult


class CheckDriver:
    """Has each job run once on each kind of device that joins."""

    def __init__(self, jobs: list[tuple[Entry, CheckJob]]) -> None:
        self._jobs = jobs
        self._queues: dict[Device, asyncio.Queue[tuple[Entry, CheckJob]]] = {}
        self._abandoned: set[Device] = set()
        self._left, self._tasks = 0, TaskScope()
        self.lines: list[CheckRow] = []
        self.on_notice: Callable[[str], None] = lambda notice: print(notice, file=sys.stderr)

    async def run(self, workers: WorkerSource) -> None:
        await self._tasks.run(workers(self))

    def expect(self, device: Device) -> None:
        """A CI runner is seldom the model that was swept: it takes its own entries, else those of a like device."""
        self._abandoned.discard(device)
        if device not in self._queues:
            like = [
                pair
                for pair in self._jobs
                if (pair[0].device.kind, pair[0].device.threads) == (device.kind, device.threads)
            ]
            by_call = {
                entry.call: (entry, job) for entry, job in sorted(like, key=lambda pair: pair[0].device == device)
            }
            self._queues[device] = asyncio.Queue()
            for entry, job in by_call.values():
                shipped = job.shipped if entry.device == device else None
                self._queues[device].put_nowait((entry, job._replace(shipped=shipped)))
            self._left += len(by_call)

    def abandon(self, device: Device) -> None:
        self._abandoned.add(device)
        self._tasks.start(self._give_up_on(device))

    def join(self, worker: Worker) -> None:
        self.expect(worker.device)
        self._tasks.start(self._work(worker))

    async def _work(self, worker: Worker) -> None:
        queue = self._queues[worker.device]
        while self._left:
            entry, job = await queue.get()
            try:
                self.lines.append(CheckRow(entry, worker.device, await worker.run(job)))
            except WorkerLost as loss:
                queue.put_nowait((entry, job))
                return self.on_notice(loss_notice(worker, loss))
            self._left -= 1
        self._tasks.finish()

    async def _give_up_on(self, device: Device) -> None:
        await asyncio.sleep(ORPHAN_SECONDS)
        if device in self._abandoned and not self._queues[device].empty():
            raise BadInput(f"no {device} is left to check on")
