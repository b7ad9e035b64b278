"""A batch of trials: each variant is checked, then timed."""

import asyncio
from collections import Counter
from dataclasses import replace

from cubefarm.declare.tunable import Variant
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import Job, Outcome, Report, Status
from cubefarm.worker.deadline import Phase
from cubefarm.worker.supervisor import RequestContext, Supervisor

_BATCH_SECONDS = 1.0  # no trial starts later, so that little is lost with a driver or a machine
_CONFIRMATIONS = 2  # after which a tunable's wrong answers are believed at once


class Trials:
    def __init__(self, runner: Supervisor, compiles_ahead: bool) -> None:
        self._runner, self._compiles_ahead = runner, compiles_ahead
        self._unrehearsable: set[str] = set()  # tunables that need their launches' results to get to the end
        self._confirmed: Counter[str] = Counter()  # wrong answers that a fresh child repeated, by tunable

    async def run(self, job: Job, errand: RequestContext) -> Report:
        facts = await self._runner.ask(errand, "facts")
        outcomes: list[Outcome] = []

        async def attempt(variant: Variant) -> None:
            if self._compiles_ahead or sum(done.cost + done.build_cost for done in outcomes) < _BATCH_SECONDS:
                times = [job.best_seconds, *(done.seconds for done in outcomes)]
                outcomes.append(await self._trial(errand, variant, min(filter(None, times), default=None)))

        if self._compiles_ahead:  # each waits for its own binaries, and the device takes whichever is ready
            await asyncio.gather(*map(attempt, job.variants))
        else:
            for variant in job.variants:
                await attempt(variant)
        only_faults = any(done.is_fault for done in outcomes) and not any(done.seconds for done in outcomes)
        doubtful = only_faults and not (job.control and (await self._trial(errand, job.control, 1e-9)).seconds)
        return Report(tuple(outcomes), facts, doubtful=doubtful)

    async def _trial(
        self, shared: RequestContext, variant: Variant, best: float | None, afresh: bool = False
    ) -> Outcome:
        errand = replace(shared, device_seconds=0.0, build_seconds=0.0)
        rehearse = not afresh and variant.tunable not in self._unrehearsable
        try:
            timing, twin = await self._runner.ask(
                errand, "trial", variant, best, rehearse, suspect=variant, afresh=afresh
            )
            if afresh:
                self._unrehearsable.add(variant.tunable)
            outcome = Outcome(*variant, Status.OK, timing.seconds, timing.spread, twin=twin)
        except Failure as failure:
            if failure.phase is Phase.REHEARSAL:
                self._unrehearsable.add(variant.tunable)
                return await self._trial(shared, variant, best)
            if failure.launches and not afresh and self._confirmed[variant.tunable] < _CONFIRMATIONS:
                return await self._trial(shared, variant, best, afresh=True)
            self._confirmed[variant.tunable] += afresh
            outcome = Outcome(*variant, failure.status, message=failure.message)
        return outcome._replace(cost=errand.device_seconds, build_cost=errand.build_seconds)
