"""A batch of trials: each variant is checked, then timed."""

import asyncio
from collections import Counter

from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.finalists import fastest
from cubefarm.measure.jobs import TrialsDone, TrialsJob
from cubefarm.measure.screening import Screening
from cubefarm.measure.session import RequestContext, Session
from cubefarm.measure.verifier import run_check
from cubefarm.store.outcomes import Outcome, Status

BATCH_SECONDS = 1.0  # no trial starts later, so that little is lost with a driver or a machine
_CONFIRMATIONS = 3  # wrong answers in a row on one call, after which a tunable's are believed at once


class Trials:
    """Runs the trials of one device."""

    def __init__(self, session: Session, compiles_ahead: bool = False) -> None:
        self._session, self._compiles_ahead = session, compiles_ahead
        self._screening = Screening(session)
        self._keys: dict[Call, str | None] = {}
        self._wrong_in_a_row: Counter[tuple[str, str]] = Counter()  # by call and tunable

    async def run(self, job: TrialsJob, context: RequestContext) -> TrialsDone:
        if job.call not in self._keys:
            self._keys[job.call] = (await self._session.run(context, Bench.info)).key
        outcomes: list[Outcome] = []

        async def attempt(variant: Variant) -> None:
            leader = fastest(filter(None, [job.leader, *outcomes]))
            outcomes.append(await self._trial(job, context, variant, leader))

        if self._compiles_ahead:  # each waits for its own binaries, and the device takes whichever is ready
            await asyncio.gather(*map(attempt, job.variants))
        else:
            for variant in job.variants:
                if sum(done.cost + done.build_cost for done in outcomes) < BATCH_SECONDS:
                    await attempt(variant)
        suspect = any(done.is_fault for done in outcomes) and not any(done.seconds for done in outcomes)
        if suspect and job.leader:
            unbeatable = job.leader._replace(seconds=1e-9)  # so that one run will do
            suspect = not (await self._trial(job, context, job.leader.variant, unbeatable)).seconds
        return TrialsDone(tuple(outcomes), self._keys[job.call], suspect)

    async def _trial(self, job: TrialsJob, shared: RequestContext, variant: Variant, leader: Outcome | None) -> Outcome:
        context = shared.about(variant)
        outcome = await self._screening.loss(context, variant, leader) if leader and variant in job.estimable else None
        outcome = outcome or await self._measured(job, context, variant, leader.seconds if leader else None)
        return outcome._replace(cost=context.device_seconds, build_cost=context.build_seconds)

    async def _measured(self, job: TrialsJob, context: RequestContext, variant: Variant, best: float | None) -> Outcome:
        streak = job.call.text, variant.tunable
        context.confirms = self._wrong_in_a_row[streak] < _CONFIRMATIONS
        try:
            trial = await self._session.run(context, Bench.trial, variant, best)
            traps = [check for tunable, check in job.traps if tunable == variant.tunable]
            if traps:
                known_error = (await self._session.run(context, Bench.verify, variant)).known_error
                for check in traps:
                    await run_check(self._session, context, check, variant, known_error)
        except Failure as failure:
            if failure.status is Status.WRONG:
                self._wrong_in_a_row[streak] += 1
            return failure.outcome(variant)
        del self._wrong_in_a_row[streak]
        return Outcome(*variant, Status.OK, *trial.timing, wall_seconds=trial.wall_seconds, resources=trial.resources)
