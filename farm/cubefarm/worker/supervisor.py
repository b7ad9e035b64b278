"""Gets requests through the timing child: one at a time, with their builds, and with blame placed fairly."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from cubefarm.backends.device import Device
from cubefarm.compilers.builds import BuildNeeded, Recipe
from cubefarm.declare.tunable import Variant
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import CaseId, NotSolved, Status
from cubefarm.worker.claims import DeviceLock
from cubefarm.worker.deadline import SETUP_SECONDS
from cubefarm.worker.process import Child
from cubefarm.worker.settings import Allocation, Settings

Build = Callable[[Recipe], Awaitable[Any]]
_ORACLE_SECONDS = 120.0
_REFERENCE_FACTOR, _LEAST_REFERENCE_SECONDS = 20, 10.0  # of --timeout: references are often slow
_VARIANTS_A_CHILD = 2000  # binaries are never unloaded


class Unsolved(Exception):
    """A problem has no inputs or no right answer. `refused` says that its oracles merely did not support it."""

    def __init__(self, message: str = "", refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


@dataclass
class RequestContext:
    """What requests about one problem share."""

    problem: CaseId
    oracles: list[Variant]  # those that fail are dropped
    limit: float  # for one run
    device_seconds: float = 0.0
    build_seconds: float = 0.0


class Supervisor:
    def __init__(self, seat: Allocation, settings: Settings, build: Build) -> None:
        self._child = Child(seat.kind, seat.cores, settings, seat.memory)
        self._build, self._timeout = build, settings.timeout
        self._device = DeviceLock(seat.turns)
        self._compiler = nullcontext() if seat.spare_cores else self._device  # a core never compiles while it times
        self._building: dict[str, asyncio.Future] = {}
        self._ran: set[str] = set()  # the variants that this child has run: any of them may have harmed it

    async def identify(self) -> Device:
        return await self._child.ask(SETUP_SECONDS, "identify")

    async def ask(
        self, errand: RequestContext, method: str, *args: Any, suspect: Variant | None = None, afresh: bool = False
    ) -> Any:
        """Raises Unsolved, or Failure. A crash that an earlier variant may have caused is confirmed in a new child."""
        built: dict[str, Any] = {}
        suspects = {suspect.identity} if suspect else set()
        while True:
            async with self._device:
                if afresh or len(self._ran) > _VARIANTS_A_CHILD:
                    self.close()
                start, others_ran = time.perf_counter(), bool(self._ran - suspects)
                self._ran |= suspects
                try:
                    for digest in built:
                        await self._child.ask(errand.limit, "provide", digest, built[digest])
                    return await self._solved_request(errand, method, args)
                except BuildNeeded as missing:
                    needed = missing
                except Failure as failure:
                    if failure.spoiled:
                        self._ran.clear()
                    if failure.spoiled and others_ran and not failure.costly:
                        continue
                    raise
                finally:
                    errand.device_seconds += time.perf_counter() - start
            built[needed.digest] = await self._built(needed, errand)

    def close(self) -> None:
        self._child.kill()
        self._ran.clear()

    async def _solved_request(self, errand: RequestContext, method: str, args: tuple) -> Any:
        try:
            return await self._child.ask(errand.limit, method, errand.problem, *args)
        except NotSolved:
            start = time.perf_counter()
            await self._solve(errand)
            errand.device_seconds -= time.perf_counter() - start  # it is no variant's cost
        return await self._child.ask(errand.limit, method, errand.problem, *args)

    async def _solve(self, errand: RequestContext) -> None:
        consult_default = True
        while True:
            oracle = errand.oracles[0] if errand.oracles else None
            limit = max(self._timeout * _REFERENCE_FACTOR, _LEAST_REFERENCE_SECONDS) if self._timeout else SETUP_SECONDS
            limit = (self._timeout or _ORACLE_SECONDS) if oracle else limit
            try:
                return await self._child.ask(limit, "solve", errand.problem, oracle, consult_default)
            except Failure as failure:
                if failure.status is Status.WRONG and not failure.spoiled:  # there is nothing to check
                    raise Unsolved(failure.message) from None
                if failure.spoiled and consult_default and not oracle and failure.index:  # the default's doing
                    consult_default = False
                    continue
                refused = failure.status is Status.UNSUPPORTED and oracle is not None
                if len(errand.oracles) < 2 or (errand.problem.is_probe and not refused):
                    source = f"variant {oracle}, standing in for a reference," if oracle else "the reference"
                    raise Unsolved(f"`inputs` or {source} failed: {failure.message}", refused) from None
                del errand.oracles[0]

    async def _built(self, needed: BuildNeeded, errand: RequestContext) -> Any:
        async def build() -> Any:
            async with self._compiler:
                start = time.perf_counter()
                result = await self._build(needed.recipe)
            errand.build_seconds += time.perf_counter() - start
            if not isinstance(result, Exception):  # the disk has it now; errors are remembered here
                del self._building[needed.digest]
            return result

        if needed.digest not in self._building:
            self._building[needed.digest] = asyncio.ensure_future(build())
        return await self._building[needed.digest]
