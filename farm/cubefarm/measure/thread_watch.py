"""Whether a call's variants would use more threads than one, which decides the processes that its entry may serve."""

from collections.abc import Sequence
from contextlib import suppress

from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.session import RequestContext, Session, Unsolved
from cubefarm.measure.smaller import scaled_down

# Code takes threads from some size on. That size may lie above a quick call's, and lies far below a very slow call's.
_QUICK_SECONDS, _VERY_SLOW_SECONDS = 0.01, 0.25


async def default_uses_threads_on(
    session: Session, context: RequestContext, default: Variant, larger: Call, best_seconds: float
) -> bool:
    """`larger` is a call of the key that a choice will serve."""
    if larger == context.case.call or best_seconds > _QUICK_SECONDS:
        return False
    own = context.about(default, case=CaseId(larger, is_resized=True))
    with suppress(Failure, Unsolved):
        await session.run(own, Bench.verify, default)  # which builds what it launches there
        return await session.run(own, Bench.first_to_use_threads, [default]) is not None
    return False


async def first_to_use_threads(
    session: Session, context: RequestContext, variants: Sequence[Variant], best_seconds: float
) -> int | None:
    """Its place among the variants. In doubt, the first."""
    if best_seconds > _VERY_SLOW_SECONDS and not context.stand_ins and (smaller := scaled_down(context.case.call)):
        own = context.about(*variants, case=CaseId(smaller, is_resized=True))
        with suppress(Failure, Unsolved):
            if await session.run(own, Bench.first_to_use_threads, list(variants)) is None:
                return None
    try:
        return await session.run(context.about(*variants), Bench.first_to_use_threads, list(variants))
    except Failure:
        return 0
