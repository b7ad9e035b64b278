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
# A figure is unclear if its spread is wider than the first number, or its time is the second times its trial's.
_UNCLEAR, _UNCLEAR_IN_A_CROWD = (0.3, 2.0), (0.1, 1.2)
_UNCLEAR_FROM_SECONDS, _FINAL_ATTEMPTS = 20e-6, 3
_SURPRISING_GAIN = 1.15  # times the gain measured before. A burst of noise can outlast a short final
_CROWDING_RATIO = 3.0  # the most that a neighbour is taken to favour one variant of several threads


class Crowded(Exception):
    """Another process is busy on the device's cores, and the job may move to another device."""


class Placed(NamedTuple):
    variant: Variant
    timing: Timing

    @classmethod
    def by_trial(cls, outcome: Outcome) -> "Placed":
        return cls(outcome.variant, Timing(seconds_of(outcome), outcome.spread))


class Ranker:
    """Ranks one job's finalists. Those that fail meanwhile go to `rejected`."""

    def __init__(self, session: Session, job: FinalJob, context: RequestContext, threads: int) -> None:
        self._session, self._job, self._context, self._threads = session, job, context, threads
        self._tried = list(map(Placed.by_trial, job.finalists))
        self._was_crowded = False
        self.rejected: list[Outcome] = []

    async def run(self) -> tuple[list[Placed], bool]:
        """The ranking, and whether it is still unclear. Then the present choice stands, unless it surely lost."""
        earlier = self._tried
        for _ in range(_FINAL_ATTEMPTS):
            ranking = await self._ranking()
            if self.rejected:
                return ranking, False
            if self._was_crowded and self._job.may_move:
                raise Crowded
            best = ranking[0]
            held = next((placed for placed in ranking if placed.variant == self._job.incumbent), best)
            default = next((placed for placed in ranking if placed.variant == self._job.working_default), best)
            # A neighbour favours the variants that share out their work as they go, in every attempt alike.
            if self._was_crowded and self._threads > 1 and (held is not best or default is not best):
                has_lost = held.timing.seconds > _CROWDING_RATIO * best.timing.seconds
                return _with_first(best if has_lost else held, ranking), True
            if self._is_unclear(best) or self._is_unclear(default):
                continue
            if _gain(best, default, ranking) <= _SURPRISING_GAIN * _gain(best, default, earlier):
                return ranking, False
            earlier = ranking
        least_held = min(held.timing.seconds * (1 - held.timing.spread), _seconds_in(self._tried, held))
        has_lost = best.timing.seconds * (1 + best.timing.spread) < least_held
        return _with_first(best if has_lost else held, ranking), True

    def _is_unclear(self, placed: Placed) -> bool:
        seconds, spread = placed.timing
        most_spread, most_ratio = _UNCLEAR_IN_A_CROWD if self._was_crowded else _UNCLEAR
        far_out = spread > most_spread or seconds > most_ratio * _seconds_in(self._tried, placed)
        return far_out and seconds > _UNCLEAR_FROM_SECONDS

    async def _ranking(self) -> list[Placed]:
        job, tried = self._job, self._tried
        best = seconds_of(job.finalists[0])
        # The default and the incumbent come to a final however far behind they are. A long run shows that well enough.
        beaten = [placed for placed in tried if placed.timing.seconds > max(_BEATEN_RATIO * best, _BEATEN_SECONDS)]
        finalists = [placed.variant for placed in tried if placed not in beaten]
        if len(finalists) == 1 and best > SLOW_RUN:  # its trial's time is good enough
            return tried
        is_self_timed = all(outcome.wall_seconds for outcome in job.finalists)
        watches = bool(self._threads) and self._session.is_isolated and len(finalists) > 1 and not is_self_timed
        while finalists:
            incumbent = finalists.index(job.incumbent) if job.incumbent in finalists else None
            context = self._context.about(*finalists)
            try:
                ranked = await self._session.run(context, Bench.rank, finalists, incumbent, best, job.seconds, watches)
                self._was_crowded = ranked.was_crowded
                return [Placed(finalists[index], timing) for index, timing in ranked.places] + beaten
            except Failure as failure:
                in_final = replace(failure, message=f"in the final, {failure.message}")
                self.rejected.append(in_final.outcome(finalists.pop(failure.finalist)))
        return []


def _seconds_in(ranking: list[Placed], placed: Placed) -> float:
    return next(timing.seconds for variant, timing in ranking if variant.identity == placed.variant.identity)


def _gain(best: Placed, default: Placed, ranking: list[Placed]) -> float:
    """Of one variant over the other, by the times in that ranking."""
    return _seconds_in(ranking, default) / _seconds_in(ranking, best)


def _with_first(first: Placed, ranking: list[Placed]) -> list[Placed]:
    return [first, *(placed for placed in ranking if placed is not first)]
