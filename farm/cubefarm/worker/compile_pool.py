"""The children that compile."""

import asyncio
from typing import Any

from cubefarm.compilers.builds import CompileTimeout, Recipe
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import Status
from cubefarm.worker.process import Child
from cubefarm.worker.settings import Settings
from cubejit import CompileError


class CompilePool:
    def __init__(self, cores: tuple[int, ...], count: int, memory: int, settings: Settings) -> None:
        self._limit = settings.compile_timeout
        self._children = [Child("build", cores, settings, memory) for _ in range(count)]
        self._idle: asyncio.LifoQueue[Child] = asyncio.LifoQueue()  # so that children start only when needed
        for child in self._children:
            self._idle.put_nowait(child)

    async def build(self, recipe: Recipe) -> Any:
        """The binary, or a CompileError."""
        child = await self._idle.get()
        try:
            return await child.ask(self._limit, "build", recipe)
        except Failure as failure:
            if failure.status is Status.TIMED_OUT:
                return CompileTimeout(f"the compiler hung: {failure.message} (--compile-timeout)")
            return CompileError(failure.message if not failure.spoiled else f"the compiler failed: {failure.message}")
        finally:
            self._idle.put_nowait(child)

    def close(self) -> None:
        for child in self._children:
            child.kill()
