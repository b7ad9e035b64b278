"""All that a sweep or a check knows of devices. Ray is behind it in the product, and recorded timings in tests."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from cubefarm.backends.device import Device

ORPHAN_SECONDS = 120.0  # that work waits with no device of its kind: Ray brings a lost node back within a minute


class WorkerLost(Exception):
    """The device went away. Its job has no outcome."""


class Worker(Protocol):
    name: str
    device: Device
    unit: str  # what can break as one: a GPU, or a machine with all its cores
    width: int  # how many variants it can compile while it times; 0 if it does one or the other

    async def run(self, job: Any) -> Any:
        """A Report for a Job, a CheckResult for a CheckJob."""

    def retire(self) -> None: ...


class WorkerSink(Protocol):
    on_notice: Callable[[str], None]

    def expect(self, device: Device) -> object:
        """Devices of this kind are on their way."""

    def abandon(self, device: Device) -> None:
        """None of this kind is left or on its way."""

    def join(self, worker: Worker) -> None: ...


# Hands devices over for as long as they keep coming.
WorkerSource = Callable[[WorkerSink], Coroutine[None, None, None]]


class TaskScope:
    """Tasks that run until `finish`, or until one of them fails."""

    def __init__(self) -> None:
        self._finished = asyncio.Event()
        self._running: set[asyncio.Task] = set()

    async def run(self, *first: Coroutine) -> None:
        try:
            async with asyncio.TaskGroup() as self._group:
                for work in first:
                    self.start(work)
                await self._finished.wait()
                for task in self._running:
                    task.cancel()
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error from None

    def start(self, work: Coroutine) -> None:
        if self._finished.is_set():
            return work.close()
        task = self._group.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    def finish(self) -> None:
        self._finished.set()
