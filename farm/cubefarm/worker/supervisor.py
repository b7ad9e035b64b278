"""Gets requests through the timing child: one at a time, with their builds, and with blame placed fairly."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from cubefarm.backends.device import Device
from cubefarm.compilers.builds import Built, Recipe
from cubefarm.measure.failure import Failure, without_values
from cubefarm.measure.session import Done, NeedsBuild, Reply, Request, RequestContext, Session
from cubefarm.store.outcomes import Status
from cubefarm.worker.child_main import Identify, Measure
from cubefarm.worker.claims import DeviceLock
from cubefarm.worker.deadline import SETUP_SECONDS
from cubefarm.worker.process import ChildProcess
from cubefarm.worker.settings import Allocation, Settings

Builder = Callable[[Recipe], Awaitable[Built]]
_VARIANTS_A_CHILD = 2000  # binaries are never unloaded


class Supervisor(Session):
    """The session of a sweep. A failure that an earlier variant may have caused is confirmed in a new child."""

    is_isolated = True

    def __init__(self, allocation: Allocation, settings: Settings, build: Builder) -> None:
        self._child = ChildProcess(allocation, settings)
        self._build = build
        self._device = DeviceLock(allocation.locks)
        self._compiler = (
            nullcontext() if allocation.spare_cores else self._device
        )  # a core never compiles while it times
        self._building: dict[str, asyncio.Future[Built]] = {}
        self._to_provide: dict[str, Built] = {}  # for the request that has the device
        self._ran: set[str] = set()  # the variants that this child has run: any of them may have harmed it
        self._last_right: set[str] = set()  # those of the last request that ran any, if it ended well
        self._abandoned: set[str] = set()  # those that were stopped for a build, maybe with buffers left unfilled

    async def identify(self) -> Device:
        reply = await self._child.ask(Identify(), SETUP_SECONDS)
        if isinstance(reply, Failure):
            raise reply
        assert isinstance(reply, Done)
        return reply.value

    def restart(self) -> None:
        self._child.kill()
        self._forget_child()

    async def _complete(self, context: RequestContext, request: Request) -> Done | Failure:
        built: dict[str, Built] = {}
        suspects = {variant.identity for variant in context.suspects}
        may_confirm = True
        while True:
            async with self._device:
                if len(self._ran) > _VARIANTS_A_CHILD:
                    self.restart()
                others_ran = bool(self._ran - suspects)
                was_right = bool(suspects) and suspects <= self._last_right
                was_abandoned = bool(suspects & self._abandoned)
                self._to_provide = built
                reply = await self._attempt(context, request)
                if isinstance(reply, Failure) and may_confirm and not reply.is_certain:
                    if reply.status is Status.WRONG:
                        in_doubt = context.confirms and (was_abandoned or (others_ran and not was_right))
                    else:
                        in_doubt = reply.needs_restart and others_ran
                    if in_doubt:
                        may_confirm = False
                        self.restart()
                        continue
                self._note(suspects, reply)
            if not isinstance(reply, NeedsBuild):
                return reply
            built[reply.recipe.digest] = await self._built(reply.recipe, context)

    async def _send(self, context: RequestContext, request: Request) -> Reply:
        reply = await self._child.ask(Measure(request, self._to_provide), context.limit, context.reference_limit)
        if isinstance(reply, Failure) and reply.needs_restart:
            self._forget_child()
        return without_values(reply) if isinstance(reply, Failure) and request.case.call.values else reply

    def _note(self, suspects: set[str], reply: Reply) -> None:
        if not suspects or (isinstance(reply, Failure) and reply.needs_restart):
            return
        self._ran |= suspects
        self._last_right = suspects if isinstance(reply, Done) else set()
        if isinstance(reply, NeedsBuild):
            self._abandoned |= suspects

    def _forget_child(self) -> None:
        self._ran, self._last_right, self._abandoned = set(), set(), set()

    async def _built(self, recipe: Recipe, context: RequestContext) -> Built:
        async def build() -> Built:
            async with self._compiler:
                start = time.perf_counter()
                result = await self._build(recipe)
            context.build_seconds += time.perf_counter() - start
            if not isinstance(result, Exception):  # the disk has it now; errors are remembered here
                del self._building[recipe.digest]
            return result

        if recipe.digest not in self._building:
            self._building[recipe.digest] = asyncio.ensure_future(build())
        return await self._building[recipe.digest]
