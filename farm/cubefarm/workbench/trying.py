"""Checks and times one variant in this process, as a sweep would in a child."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cubefarm.backends.base import Backend
from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Variant
from cubefarm.declare.voted import VotedSet
from cubefarm.measure.bench import Bench, NotSolved
from cubefarm.measure.failure import Failure
from cubefarm.measure.findings import Trial
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.measure.metrics import metrics_at
from cubefarm.measure.monitor import Monitor
from cubefarm.measure.operands import Wrong
from cubefarm.measure.recorded_inputs import RecordedInputs
from cubefarm.measure.session import LocalSession, Reply, Request, RequestContext, Unsolved
from cubefarm.measure.verifier import Verifier
from cubefarm.measure.voting import hold_vote
from cubefarm.store.outcomes import Metrics
from cubefarm.sweep.candidates import stand_ins_of
from cubefarm.util.output import output_into
from cubefarm.workbench.settings import Wanted

_OUTPUT_BYTES = 4000


class Passed(NamedTuple):
    variant: Variant
    device: Device
    trial: Trial
    metrics: Metrics
    notes: list[str]


class Failed(NamedTuple):
    reason: str
    error: BaseException | None  # that the variant or the reference raised
    output: str  # of the step that failed, unless it was shown as it came


def try_variant(op: Declaration, call: Call, backend: Backend, wanted: Wanted) -> Passed | Failed:
    source = (RecordedInputs if call.values else GeneratedInputs)(op, backend)
    device = backend.identify()
    session = _WatchedSession(Bench(backend, device, lambda call: (op, source), Monitor(), backend.kept_bytes))
    context = RequestContext(CaseId(call), list(stand_ins_of(op, backend.kind)), limit=0.0, reference_limit=0.0)
    default = op.defaults(backend.kind)[0]
    config = wanted.tunable.default
    if isinstance(op, VotedSet):
        try:
            vote = asyncio.run(hold_vote(session, context))
        except Failure as failure:
            return Failed(f"The call cannot be loaded: {failure.message}", session.error, session.output)
        config = vote.variants[0].config if vote.variants else config
        context.case = context.case._replace(uncompared=vote.uncompared)
        context.stand_ins = [vote.speaker or wanted.variant(config)]
    variant = wanted.variant(config)

    async def check_and_time() -> Passed:
        info = await session.run(context, Bench.info)
        with session.showing_output():
            await session.run(context, Bench.verify, variant)
        trial = await session.run(context, Bench.trial, variant, None)
        seconds = trial.timing.seconds
        await Verifier(session, context, info, default, default).verify(variant, seconds)
        metrics, notes = await metrics_at(session, context, [seconds])
        return Passed(variant, device, trial, metrics.get(seconds, {}), notes)

    try:
        return session.finish(check_and_time())
    except Unsolved as unsolved:
        return Failed(f"Nothing can be checked: {unsolved}", session.error, session.output)
    except Failure as failure:
        return Failed(f"{variant}: {failure}", session.error, session.output)


class _WatchedSession(LocalSession):
    """Keeps what the last failed step raised and printed. It holds output back: a step may be thousands of runs."""

    error: BaseException | None = None
    output = ""
    _shows_output = False

    @contextmanager
    def showing_output(self) -> Iterator[None]:
        self._shows_output = True
        try:
            yield
        finally:
            self._shows_output = False

    async def _send(self, context: RequestContext, request: Request) -> Reply:
        raised: list[BaseException] = []

        def step(*arguments: Any) -> Any:
            try:
                return request.step(*arguments)
            except (Wrong, NotSolved):
                raise
            except SystemExit as error:  # its status must not pass for the command's
                raised.append(error)
                raise RuntimeError(f"the code called exit({error.code!r})") from None
            except Exception as error:
                raised.append(error)
                raise

        with tempfile.TemporaryFile() as log:
            if self._shows_output or sys.gettrace():  # a debugger needs the terminal
                reply = await super()._send(context, request._replace(step=step))
            else:
                with output_into(log), _breakpoints_off():
                    reply = await super()._send(context, request._replace(step=step))
            if isinstance(reply, Failure):
                log.seek(max(log.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
                self.output = log.read().decode(errors="replace").strip()
                self.error = raised[0] if raised else None
        return reply


@contextmanager
def _breakpoints_off() -> Iterator[None]:
    """Their prompts would be hidden with the rest of the output."""
    hook = sys.breakpointhook
    sys.breakpointhook = lambda *args, **kwargs: None
    try:
        yield
    finally:
        sys.breakpointhook = hook
