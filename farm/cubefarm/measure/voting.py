"""Holds the vote on one call of a voted set, which comes before its trials."""

import asyncio
from collections.abc import Collection

from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import VoteDone
from cubefarm.measure.session import RequestContext, Session
from cubefarm.measure.vote import Vote, most_varied_first
from cubefarm.store.outcomes import Outcome

_ENOUGH_IF_UNANIMOUS = 5
_MOST_VOTERS = 64  # unless all must vote


async def hold_vote(
    session: Session, context: RequestContext, everyone: bool = False, left_out: Collection[str] = ()
) -> VoteDone:
    """A few unlike variants vote first, and the rest only if those differ. `left_out` are known not to run."""
    variants, buffers, fingerprints = await session.run(context, Bench.survey)
    able = {variant.identity: variant for variant in variants if variant.identity not in left_out}
    vote: Vote[str] = Vote()
    failed: list[Outcome] = []

    async def cast(variant: Variant) -> None:
        own = context.about(variant)
        try:
            asked = None
            while asked is None or not set(vote.leaders()) <= set(asked):  # one may come while this is compiled
                asked = vote.leaders()
                disagreements = await session.run(own, Bench.ballot, variant, [able[leader] for leader in asked])
            vote.cast(variant.identity, len(buffers), disagreements)
        except Failure as failure:
            outcome = failure.outcome(variant)
            failed.append(outcome._replace(cost=own.device_seconds, build_cost=own.build_seconds))

    listed = list(able.values())
    waiting = [listed[place] for place in most_varied_first([variant.config for variant in listed])]
    while waiting:
        if everyone:
            count = len(waiting)
        else:
            count = (_ENOUGH_IF_UNANIMOUS if vote.is_unanimous else _MOST_VOTERS) - len(vote.voters)
        if count <= 0:
            break
        if not vote.voters:  # the others need someone to be compared with
            count = 1
        await asyncio.gather(*map(cast, waiting[:count]))
        del waiting[:count]
    done = VoteDone(tuple(failed), tuple(variants), fingerprints, None)
    if not vote.voters:
        return done._replace(device_suspect=any(outcome.is_fault for outcome in failed))
    majority = vote.majority()
    notes = [
        f"{buffers[place]} is not compared: no majority of its {majority.voters} configs agrees on it"
        for place in majority.undecided
    ]
    if majority.voters == 1 < len(variants):
        notes.append("only one config runs, so it is not compared")
    outvoted = tuple(able[voter] for voter in majority.outvoted)
    speaker = able[majority.speaker]
    return done._replace(speaker=speaker, uncompared=majority.undecided, outvoted=outvoted, notes=tuple(notes))
