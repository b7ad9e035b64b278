"""Shares the entries of a cache among devices, and gathers what they find."""

import asyncio
import sys
from collections.abc import Callable
from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.errors import BadInput
from cubefarm.measure.jobs import CheckJob, CheckResult
from cubefarm.store.cache import Entry
from cubefarm.worker.protocol import ORPHAN_SECONDS, TaskScope, Worker, WorkerLost, WorkerSource


class Line(NamedTuple):
    entry: Entry
    device: Device  # where it was checked
    finding: CheckResult


class CheckDriver:
    def __init__(self, checkups: list[tuple[Entry, CheckJob]]) -> None:
        self._checkups = checkups
        self._queues: dict[Device, asyncio.Queue[tuple[Entry, CheckJob]]] = {}
        self._abandoned: set[Device] = set()
        self._left, self._crew = 0, TaskScope()
        self.lines: list[Line] = []
        self.on_notice: Callable[[str], None] = lambda notice: print(notice, file=sys.stderr)

    async def run(self, supply: WorkerSource) -> None:
        await self._crew.run(supply(self))

    def expect(self, device: Device) -> None:
        """A CI runner is seldom the model that was swept: it takes its own entries, else those of a like device."""
        self._abandoned.discard(device)
        if device not in self._queues:
            like = [
                pair
                for pair in self._checkups
                if (pair[0].device.kind, pair[0].device.threads) == (device.kind, device.threads)
            ]
            by_call = {
                entry.call: (entry, checkup)
                for entry, checkup in sorted(like, key=lambda pair: pair[0].device == device)
            }
            self._queues[device] = asyncio.Queue()
            for entry, checkup in by_call.values():
                shipped = checkup.shipped if entry.device == device else None
                self._queues[device].put_nowait((entry, checkup._replace(shipped=shipped)))
            self._left += len(by_call)

    def abandon(self, device: Device) -> None:
        self._abandoned.add(device)
        self._crew.start(self._give_up_on(device))

    def join(self, worker: Worker) -> None:
        self.expect(worker.device)
        self._crew.start(self._work(worker))

    async def _work(self, worker: Worker) -> None:
        queue = self._queues[worker.device]
        while self._left:
            entry, checkup = await queue.get()
            try:
                self.lines.append(Line(entry, worker.device, await worker.run(checkup)))
            except WorkerLost as loss:
                queue.put_nowait((entry, checkup))
                return self.on_notice(f"{worker.name} was lost, and its work moves elsewhere: {loss}")
            self._left -= 1
        self._crew.finish()

    async def _give_up_on(self, device: Device) -> None:
        await asyncio.sleep(ORPHAN_SECONDS)
        if device in self._abandoned and not self._queues[device].empty():
            raise BadInput(f"no {device} is left to check on")
