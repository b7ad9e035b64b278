"""Checks a cached choice, and times it against the base revision's, in turn and over many processes."""

import math
import time
from statistics import geometric_mean, median
from typing import NamedTuple

from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.findings import Sharing
from cubefarm.measure.key_check import KeyCheck
from cubefarm.measure.session import RequestContext, Session, Unsolved
from cubefarm.measure.statistics import Result, verdict
from cubefarm.measure.verifier import Verifier
from cubefarm.store.entries import StoredChoice
from cubefarm.store.outcomes import Status

_LEAST_PAIRS, _PATIENT_PAIRS, _MOST_PAIRS = 5, 16, 300
_PATIENT_SECONDS, _SUSPICIOUS_SECONDS = 3.0, 15.0  # before "inconclusive"; the second if it looks slower
_LEAST_ROUNDS, _MOST_ROUNDS, _PAIR_SECONDS = 3, 25, 0.04
_LEAST_SLOWDOWN = 100e-9  # seconds: where Python's objects happen to lie moves a call by tens of nanoseconds


class CheckJob(NamedTuple):
    """Are an entry's choices still right; and, given a threshold, is the first slower than in the base revision."""

    call: Call
    choices: tuple[StoredChoice, ...]
    default: Variant
    stand_ins: tuple[Variant, ...]
    threshold: float | None  # as a fraction
    risk: float  # of a false alarm, for this call
    shipped: frozenset[str] | None  # the programs that the entry has binaries of, where they should serve


class CheckResult(NamedTuple):
    result: Result
    detail: str = ""
    seconds: float | None = None
    base_seconds: float | None = None
    change: tuple[float, float, float] | None = None  # in time, as a fraction: the estimate and its bounds


class _Side(NamedTuple):
    session: Session
    context: RequestContext


async def examine(job: CheckJob, context: RequestContext, ours: Session, base: Session) -> CheckResult:
    winner = job.choices[0].variant
    base_context = context.about(winner, stand_ins=list(context.stand_ins))
    try:
        if fault := await _fault(job, context, ours):
            return fault
        if job.threshold is None:
            return CheckResult(Result.OK)
        sharing = await ours.run(context, Bench.sharing)
        if sharing.admits_one:
            ours.restart()
        try:
            await base.run(base_context, Bench.verify, winner)
        except (Failure, Unsolved) as error:
            return CheckResult(Result.SKIPPED, f"in the base revision: {error}")
        if job.stand_ins:  # with no reference, an edit to the default would be checked against itself
            answer = await base.run(base_context, Bench.answer)
            if sharing.admits_one:
                base.restart()
            if answer and (difference := await ours.run(context, Bench.difference, answer)):
                return CheckResult(
                    Result.WRONG, f"the set has no reference, and the base differs from it: {difference}"
                )
        sides = _Side(ours, context.about(winner)), _Side(base, base_context)
        return await _compare(job, job.threshold, sides, sharing)
    except (Failure, Unsolved) as error:
        return CheckResult(Result.WRONG, f"on a later run: {error}")
    finally:
        base.restart()


async def _fault(job: CheckJob, context: RequestContext, session: Session) -> CheckResult | None:
    """The worst in the choice and its fallbacks, which meet the checks of a final again."""
    try:
        info = await session.run(context, Bench.info)
    except (Failure, Unsolved) as error:
        return CheckResult(Result.WRONG, f"{Status.CRASHED}: {getattr(error, 'message', error)}")
    verifier = Verifier(session, context, info, job.default, job.default)
    key_check = None if info.key is None else KeyCheck(session, verifier.probe_context, info, job.default, ())
    stale = None
    for choice in job.choices:
        is_winner = choice is job.choices[0]
        which = "" if is_winner else f"its fallback, {choice.variant}: "
        try:
            evidence = await verifier.verify(choice.variant, choice.seconds)
            if key_check and choice.serves_key and choice.variant != job.default:
                await key_check.evidence(choice.variant, choice.seconds)
        except Failure as failure:
            if failure.status is not Status.UNSUPPORTED:
                return CheckResult(Result.WRONG, f"{which}{failure}")
            if is_winner:
                return CheckResult(Result.STALE if job.threshold is None else Result.SKIPPED, str(failure))
            continue
        if job.shipped is not None and evidence.plain.binaries.keys() - job.shipped and not stale:
            stale = CheckResult(Result.STALE, f"{which}it launches a program that the cache has no binary of")
    return stale


async def _compare(job: CheckJob, threshold: float, sides: tuple[_Side, _Side], sharing: Sharing) -> CheckResult:
    """Each pair of new inputs is one observation. Where a process has its own luck, they get new processes too."""
    logs: list[float] = []
    base_times: list[float] = []
    start, expected = time.monotonic(), job.choices[0].seconds
    for pair in range(1, _MOST_PAIRS + 1):
        our_samples, base_samples = await _sample_pair(job.choices[0].variant, sides, sharing, pair, expected)
        logs.append(median(math.log(one / other) for one, other in zip(our_samples, base_samples, strict=True)))
        base_times.append(median(base_samples))
        expected = max(median(our_samples), base_times[-1])
        if pair >= _LEAST_PAIRS:
            limit = max(threshold, _LEAST_SLOWDOWN / median(base_times))
            result, change = verdict(logs, limit, job.risk)
            patience = _SUSPICIOUS_SECONDS if change[0] > limit else _PATIENT_SECONDS
            tired = pair >= _PATIENT_PAIRS and time.monotonic() - start > patience
            if result is not Result.INCONCLUSIVE or tired:
                break
    base_seconds = geometric_mean(base_times)
    detail = f"{len(logs)} pairs of {'processes' if sharing.has_luck else 'inputs'}"
    return CheckResult(result, detail, base_seconds * (1 + change[0]), base_seconds, change)


async def _sample_pair(
    variant: Variant, sides: tuple[_Side, _Side], sharing: Sharing, pair: int, expected: float
) -> tuple[list[float], list[float]]:
    """Ours and the base's. The two swap places at each round or, if only one may live, at each pair."""
    samples: tuple[list[float], list[float]] = [], []
    order = list(zip(sides, samples, strict=True))
    if pair % 2:
        order.reverse()
    rounds = min(max(int(_PAIR_SECONDS / 2 / expected), _LEAST_ROUNDS), _MOST_ROUNDS)
    if sharing.admits_one:
        for (side, own), (other, _) in zip(order, reversed(order), strict=True):
            other.session.restart()
            await _draw_again(side, variant, sharing)
            own += [await side.session.run(side.context, Bench.sample, variant, expected) for _ in range(rounds)]
        return samples
    for side, _ in order:
        await _draw_again(side, variant, sharing)
    for _ in range(rounds):
        for side, own in order:
            own.append(await side.session.run(side.context, Bench.sample, variant, expected))
        order.reverse()
    return samples


async def _draw_again(side: _Side, variant: Variant, sharing: Sharing) -> None:
    """An accelerator keeps its process, since a new one takes a second to start."""
    session, context = side
    context.case = context.case._replace(draw=context.case.draw + 1)  # which also lies elsewhere in memory
    if sharing.has_luck:
        session.restart()
        await session.run(context, Bench.shuffle_heap)
    await session.run(context, Bench.verify, variant)
