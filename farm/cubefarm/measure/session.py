"""The one way to run a step of measuring: in a child that may die, or in this process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from cubefarm.compilers.builds import BuildNeeded, Recipe
from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench, NotSolved
from cubefarm.measure.failure import Failure, failure_of, without_values
from cubefarm.measure.inputs import CaseId
from cubefarm.store.outcomes import Status

P = ParamSpec("P")
T = TypeVar("T")
Step = Callable[Concatenate[Bench, CaseId, P], T]


class Unsolved(Exception):
    """A case has no inputs or no right answer. `refused` says that its stand-ins merely did not support it."""

    def __init__(self, message: str = "", refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


@dataclass
class RequestContext:
    """What requests about one case share, and what they have cost."""

    case: CaseId
    stand_ins: list[Variant]  # for a reference, where the set has none; those that fail are dropped
    limit: float  # the seconds of one run of a variant
    reference_limit: float
    suspects: tuple[Variant, ...] = ()  # the variants that the requests run
    confirms: bool = True  # a wrong answer is tried again in a new process, if another variant may be to blame
    device_seconds: float = 0.0
    build_seconds: float = 0.0

    def about(self, *suspects: Variant, **changes: Any) -> "RequestContext":
        return replace(self, suspects=suspects, device_seconds=0.0, build_seconds=0.0, **changes)


class Request(NamedTuple):
    step: Callable
    case: CaseId
    arguments: tuple


class Done(NamedTuple):
    value: Any


class NeedsAnswer(NamedTuple):
    """The case must be solved first."""


class NeedsBuild(NamedTuple):
    recipe: Recipe


Reply = Done | Failure | NeedsAnswer | NeedsBuild


def perform(bench: Bench, request: Request, caught: type[BaseException] = Exception) -> Reply:
    """The timing process's side."""
    try:
        return Done(request.step(bench, request.case, *request.arguments))
    except NotSolved:
        return NeedsAnswer()
    except BuildNeeded as missing:
        return NeedsBuild(missing.recipe)
    except caught as error:
        failure = failure_of(error, bench.backend)
        return without_values(failure) if request.case.call.values else failure


class Session(ABC):
    """Runs steps on one device's bench, and solves each case before its first step."""

    is_isolated: bool  # a crash or a hang is survived, so that probes which risk one are allowed

    async def run(self, context: RequestContext, step: Step[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises Failure if the step fails, and Unsolved if its case does. Arguments go by position."""
        reply = await self._complete(context, Request(step, context.case, args))
        if isinstance(reply, Failure):
            raise reply
        return reply.value

    def restart(self) -> None:  # noqa: B027
        """The next request gets a new process, if there can be one."""

    @abstractmethod
    async def _complete(self, context: RequestContext, request: Request) -> Done | Failure:
        """`_attempt`, as often as it takes."""

    @abstractmethod
    async def _send(self, context: RequestContext, request: Request) -> Reply: ...

    async def _attempt(self, context: RequestContext, request: Request) -> Done | Failure | NeedsBuild:
        start = time.perf_counter()
        reply = await self._send(context, request)
        if isinstance(reply, NeedsAnswer):
            if needs_build := await self._solve(context):
                return needs_build
            start = time.perf_counter()  # solving is no variant's cost
            reply = await self._send(context, request)
        context.device_seconds += time.perf_counter() - start
        assert not isinstance(reply, NeedsAnswer)
        return reply

    async def _solve(self, context: RequestContext) -> NeedsBuild | None:
        consult_default = True
        while True:
            stand_in = context.stand_ins[0] if context.stand_ins else None
            reply = await self._send(context, Request(Bench.solve, context.case, (stand_in, consult_default)))
            if not isinstance(reply, Failure):
                return reply if isinstance(reply, NeedsBuild) else None
            if reply.status is Status.WRONG and not reply.needs_restart:  # there is nothing to check
                raise Unsolved(reply.message)
            if reply.needs_restart and consult_default and not stand_in and not reply.in_reference:
                consult_default = False
                continue
            refused = reply.status is Status.UNSUPPORTED and stand_in is not None
            if len(context.stand_ins) < 2 or (context.case.is_probe and not refused):
                source = f"variant {stand_in}, standing in for a reference," if stand_in else "the reference"
                raise Unsolved(f"`inputs` or {source} failed: {reply.message}", refused)
            del context.stand_ins[0]


class LocalSession(Session):
    """Runs steps here. It never waits, so `finish` can drive it with no event loop: the application may have one."""

    is_isolated = False

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    @staticmethod
    def finish(work: Coroutine[Any, Any, T]) -> T:
        try:
            work.send(None)
        except StopIteration as end:
            return end.value
        raise RuntimeError("a step in this process waited")

    async def _complete(self, context: RequestContext, request: Request) -> Done | Failure:
        reply = await self._attempt(context, request)
        assert not isinstance(reply, NeedsBuild)  # this process compiles for itself
        return reply

    async def _send(self, context: RequestContext, request: Request) -> Reply:
        reply = perform(self._bench, request)
        if isinstance(reply, Failure):
            reply.finalist = self._bench.monitor.finalist
            if reply.needs_restart:
                self._bench.forget()
        return reply
