"""Spares a config its long run, if it loses clearly on a scaled-down call."""

from contextlib import suppress

from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.session import RequestContext, Session, Unsolved
from cubefarm.measure.smaller import scaled_down
from cubefarm.store.outcomes import Outcome, Status

# Caches and tails weigh otherwise on the smaller call, so the margin is wide.
CLEAR_LOSS = 1.5
_LONG_RUN = 0.1  # each further run this long is felt in a sweep's time
_WORTHWHILE_SHARE = 0.2  # of the leader's time on the call itself


class Screening:
    """Compares configs with their call's leader, on one device."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._leader_seconds: dict[tuple[Call, str], float] = {}  # on the scaled-down call
        self._unsuitable: set[Call] = set()

    async def loss(self, context: RequestContext, variant: Variant, leader: Outcome) -> Outcome | None:
        """Its outcome, with an estimated time. None if it must have a trial on the call itself."""
        assert leader.seconds
        # Another tunable may be another algorithm, which pays off only on large calls.
        if leader.seconds < _LONG_RUN or variant.tunable != leader.tunable or context.stand_ins:
            return None
        call = context.case.call
        if call in self._unsuitable or not (smaller := scaled_down(call)):
            return None
        slot = call, leader.variant.identity
        if slot not in self._leader_seconds:
            seconds = await self._seconds(context, smaller, leader.variant, None)
            if not seconds or seconds > _WORTHWHILE_SHARE * leader.seconds:
                self._unsuitable.add(call)
                return None
            self._leader_seconds[slot] = seconds
        to_beat = self._leader_seconds[slot]
        seconds = await self._seconds(context, smaller, variant, to_beat)
        if not seconds or (lag := seconds / to_beat) < CLEAR_LOSS:
            return None
        message = f"estimated: on ({smaller.arguments}) it took {lag:.1f} times as long as {leader.variant}"
        return Outcome(*variant, Status.OK, lag * leader.seconds, message=message, is_estimate=True)

    async def _seconds(
        self, context: RequestContext, smaller: Call, variant: Variant, best: float | None
    ) -> float | None:
        """A failure here says nothing about the call itself."""
        own = context.about(variant, case=CaseId(smaller, is_resized=True), confirms=False)
        seconds = None
        with suppress(Failure, Unsolved):
            seconds = (await self._session.run(own, Bench.trial, variant, best)).timing.seconds
        context.device_seconds += own.device_seconds
        context.build_seconds += own.build_seconds
        return seconds
