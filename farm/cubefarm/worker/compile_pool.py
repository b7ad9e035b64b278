"""The children that compile."""

import asyncio

from cubefarm.compilers.builds import Built, CompileTimeout, Recipe
from cubefarm.measure.failure import Failure
from cubefarm.measure.session import Done
from cubefarm.store.outcomes import Status
from cubefarm.worker.child_main import Build
from cubefarm.worker.process import ChildProcess
from cubefarm.worker.settings import Allocation, Settings
from cubejit import CompileError


class CompilePool:
    """Has `count` children on the allocation's cores, each started when it is first needed."""

    def __init__(self, allocation: Allocation, count: int, settings: Settings) -> None:
        self._limit = settings.compile_timeout
        self._children = [ChildProcess(allocation, settings, counts_descendants=True) for _ in range(count)]
        self._idle: asyncio.LifoQueue[ChildProcess] = asyncio.LifoQueue()
        for child in self._children:
            self._idle.put_nowait(child)

    async def build(self, recipe: Recipe) -> Built:
        child = await self._idle.get()
        try:
            reply = await child.ask(Build(recipe), self._limit)
        finally:
            self._idle.put_nowait(child)
        if isinstance(reply, Done):
            return reply.value
        assert isinstance(reply, Failure)
        if reply.status is Status.TIMED_OUT:
            return CompileTimeout(f"the compiler hung: {reply.message} (--compile-timeout)")
        return CompileError(f"the compiler failed: {reply.message}" if reply.needs_restart else reply.message)

    def close(self) -> None:
        for child in self._children:
            child.kill()
