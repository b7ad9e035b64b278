"""A group of asyncio tasks that ends on request."""

import asyncio
from collections.abc import Coroutine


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
