"""The first part of a final: the finalists take turns on one device, again if noise hides the result."""

from dataclasses import replace
from typing import NamedTuple

from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.finalists import seconds_of
from cubefarm.measure.jobs import FinalJob
from cubefarm.measure.sampling import SLOW_RUN, Timing
from cubefarm.measure.session import RequestContext, Session
from cubefarm.store.outcomes import Outcome

_BEATEN_RATIO, _BEATEN_SECONDS = 1.25, 0.25
# A final is unclear if the figure of the winner or the default is this wide, or this many times its trial's.
_UNCLEAR_SPREAD, _UNCLEAR_RATIO, _UNCLEAR_FROM_SECONDS, _FINAL_ATTEMPTS = 0.3, 2.0, 20e-6, 3
_CROWDING_RATIO = 3.0


class Placed(NamedTuple):
    variant: Variant
    timing: Timing

    @classmethod
    def by_trial(cls, outcome: Outcome) -> "Placed":
        return cls(outcome.variant, Timing(seconds_of(outcome), outcome.spread))


class Ranker:
    """Ranks one job's finalists. Those that fail meanwhile go to `rejected`."""

    def __init__(self, session: Session, job: FinalJob, context: RequestContext) -> None:
        self._session, self._job, self._context = session, job, context
        self._was_crowded = False
        self.rejected: list[Outcome] = []

    async def run(self) -> tuple[list[Placed], bool]:
        """The ranking, and whether it is still unclear. Then the present choice stands, unless it surely lost."""
        for _ in range(_FINAL_ATTEMPTS):
            ranking = await self._ranking()
            if held := self._held_in_a_crowd(ranking):
                return _with_first(held, ranking), True
            reported = [
                placed for placed in ranking if placed is ranking[0] or placed.variant == self._job.working_default
            ]
            if self.rejected or not any(map(self._is_unclear, reported)):
                return ranking, False
        held = next((placed for placed in ranking if placed.variant == self._job.incumbent), ranking[0])
        best = ranking[0].timing
        least_held = min(held.timing.seconds * (1 - held.timing.spread), self._trial_seconds(held))
        if best.seconds * (1 + best.spread) >= least_held:
            ranking = _with_first(held, ranking)
        return ranking, True

    def _held_in_a_crowd(self, ranking: list[Placed]) -> Placed | None:
        """The choice that the call had, if it lost by no more than a neighbour on the device's cores could explain."""
        held = next((placed for placed in ranking[1:] if placed.variant == self._job.incumbent), None)
        if self._was_crowded and held and held.timing.seconds < _CROWDING_RATIO * ranking[0].timing.seconds:
            return held
        return None

    def _is_unclear(self, placed: Placed) -> bool:
        seconds, spread = placed.timing
        far_out = spread > _UNCLEAR_SPREAD or seconds > _UNCLEAR_RATIO * self._trial_seconds(placed)
        return far_out and seconds > _UNCLEAR_FROM_SECONDS

    def _trial_seconds(self, placed: Placed) -> float:
        return next(seconds_of(outcome) for outcome in self._job.finalists if outcome.variant == placed.variant)

    async def _ranking(self) -> list[Placed]:
        job = self._job
        best = seconds_of(job.finalists[0])
        tried = list(map(Placed.by_trial, job.finalists))
        # The default and the incumbent come to a final however far behind they are. A long run shows that well enough.
        beaten = [placed for placed in tried if placed.timing.seconds > max(_BEATEN_RATIO * best, _BEATEN_SECONDS)]
        finalists = [placed.variant for placed in tried if placed not in beaten]
        if len(finalists) == 1 and best > SLOW_RUN:  # its trial's time is good enough
            return tried
        while finalists:
            incumbent = finalists.index(job.incumbent) if job.incumbent in finalists else None
            context = self._context.about(*finalists)
            try:
                ranked = await self._session.run(context, Bench.rank, finalists, incumbent, best, job.seconds)
                self._was_crowded = ranked.was_crowded and self._session.is_isolated
                return [Placed(finalists[index], timing) for index, timing in ranked.places] + beaten
            except Failure as failure:
                in_final = replace(failure, message=f"in the final, {failure.message}")
                self.rejected.append(in_final.outcome(finalists.pop(failure.finalist)))
        return []


def _with_first(first: Placed, ranking: list[Placed]) -> list[Placed]:
    return [first, *(placed for placed in ranking if placed is not first)]
