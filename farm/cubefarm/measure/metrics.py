"""Adds a set's metrics to a job's reply. They are worked out in the timing process, which has the arguments."""

from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import FinalDone, TrialsDone
from cubefarm.measure.session import RequestContext, Session
from cubefarm.store.outcomes import Metrics


async def trials_with_metrics(session: Session, context: RequestContext, done: TrialsDone) -> TrialsDone:
    if not (times := [outcome.seconds for outcome in done.outcomes if outcome.seconds]):
        return done
    figures, _ = await metrics_at(session, context, times)
    return done._replace(metrics=tuple(figures.items()))


async def final_with_metrics(
    session: Session, context: RequestContext, done: FinalDone, times: tuple[float, ...]
) -> FinalDone:
    """`times` are those of all the call's trials, whose metrics may have been edited since."""
    if not times:
        return done
    entry = done.entry
    own_times = [choice.seconds for choice in entry.choices] if entry else []
    figures, notes = await metrics_at(session, context, [*times, *own_times])
    if entry:
        choices = (choice._replace(metrics=figures.get(choice.seconds, {})) for choice in entry.choices)
        entry = entry._replace(choices=tuple(choices))
    return done._replace(entry=entry, notes=(*done.notes, *notes), metrics=tuple(figures.items()))


async def metrics_at(
    session: Session, context: RequestContext, times: list[float]
) -> tuple[dict[float, Metrics], list[str]]:
    """With notes on those that failed. A metric never costs a call its choice."""
    try:
        return await session.run(context.about(), Bench.metrics, times)
    except Failure as failure:
        return {}, [f"its metrics are left out: {failure}"]
