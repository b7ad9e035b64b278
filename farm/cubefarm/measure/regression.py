"""Checks a cached choice, and times it against the base revision's, in turn and over many processes."""

import math
import time
from dataclasses import replace
from statistics import geometric_mean, median

from cubefarm.declare.tunable import Variant
from cubefarm.measure.failure import Failure
from cubefarm.measure.final import REPEAT_SECONDS
from cubefarm.measure.jobs import CaseId, CheckJob, CheckResult, Launched, Result, Status
from cubefarm.measure.statistics import verdict
from cubefarm.worker.supervisor import RequestContext, Supervisor, Unsolved

_LEAST_PAIRS, _PATIENT_PAIRS, _MOST_PAIRS = 5, 16, 300
_PATIENT_SECONDS, _SUSPICIOUS_SECONDS = 3.0, 15.0  # before "inconclusive"; the second if it looks slower
_LEAST_ROUNDS, _MOST_ROUNDS, _PAIR_SECONDS = 3, 25, 0.04
_LEAST_SLOWDOWN = 100e-9  # seconds: where Python's objects happen to lie moves a call by tens of nanoseconds


async def examine(job: CheckJob, errand: RequestContext, ours: Supervisor, base: Supervisor) -> CheckResult:
    base_errand = replace(errand, oracles=list(errand.oracles))
    try:
        if finding := await _fault(job, errand, ours):
            return finding
        if job.threshold is None:
            return CheckResult(Result.OK)
        if isinstance(failure := await _verified(job.variant, base_errand, base, repeatedly=False), Failure):
            return CheckResult(Result.SKIPPED, f"in the base revision: {failure.status}: {failure.message}")
        if job.oracles:  # with no reference, an edit to the default would be checked against itself
            answer = await base.ask(base_errand, "answer")
            if answer and (difference := await ours.ask(errand, "difference", answer)):
                return CheckResult(
                    Result.WRONG, f"the set has no reference, and the base differs from it: {difference}"
                )
        return await _compare(job, job.threshold, [(ours, errand), (base, base_errand)])
    except (Failure, Unsolved) as error:
        return CheckResult(Result.WRONG, f"on a later run: {getattr(error, 'message', error)}")
    finally:
        base.close()


async def _fault(job: CheckJob, errand: RequestContext, runner: Supervisor) -> CheckResult | None:
    """The worst in the choice and its fallbacks."""
    stale = None
    for variant in (job.variant, *job.fallbacks):
        which = "" if variant is job.variant else f"its fallback, {variant}: "
        run = await _verified(variant, errand, runner, repeatedly=True)
        if not isinstance(run, Failure):
            if job.shipped is not None and run.binaries.keys() - job.shipped and not stale:
                stale = CheckResult(Result.STALE, f"{which}it launches a program that the cache has no binary of")
        elif run.status is not Status.UNSUPPORTED:
            return CheckResult(Result.WRONG, f"{which}{run.status}: {run.message}")
        elif not which:
            return CheckResult(
                Result.STALE if job.threshold is None else Result.SKIPPED, f"{run.status}: {run.message}"
            )
    return stale


async def _verified(
    variant: Variant, errand: RequestContext, runner: Supervisor, repeatedly: bool
) -> Launched | Failure:
    try:
        if repeatedly:  # so that there are other inputs to take turns with
            await runner.ask(replace(errand, problem=CaseId(errand.problem.call)), "facts")
        return await runner.ask(errand, "verify", variant, REPEAT_SECONDS * repeatedly, suspect=variant)
    except Unsolved as error:
        return Failure(Status.CRASHED, str(error))
    except Failure as failure:
        return failure


async def _compare(job: CheckJob, threshold: float, sides: list[tuple[Supervisor, RequestContext]]) -> CheckResult:
    """A process has its own luck with memory, so each pair of processes is one observation."""
    logs, times, start, expected = [], [], time.monotonic(), job.seconds
    for pair in range(1, _MOST_PAIRS + 1):
        for runner, errand in sides[:: (-1) ** pair]:
            runner.close()
            errand.problem = CaseId(job.call, draw=errand.problem.draw + 1)  # which also lies elsewhere in memory
            await runner.ask(errand, "shuffle_heap")
            await runner.ask(errand, "verify", job.variant, 0)
        samples: tuple[list[float], list[float]] = [], []
        for turn in range(min(max(int(_PAIR_SECONDS / 2 / expected), _LEAST_ROUNDS), _MOST_ROUNDS)):
            for side in (0, 1)[:: (-1) ** (turn + pair)]:
                runner, errand = sides[side]
                samples[side].append(await runner.ask(errand, "sample", job.variant, expected))
        logs.append(median(math.log(ours / theirs) for ours, theirs in zip(*samples, strict=True)))
        times.append((median(samples[0]), median(samples[1])))
        expected = max(times[-1])
        if pair >= _LEAST_PAIRS:
            limit = max(threshold, _LEAST_SLOWDOWN / median(theirs for _, theirs in times))
            result, change = verdict(logs, limit, job.risk)
            patience = _SUSPICIOUS_SECONDS if change[0] > limit else _PATIENT_SECONDS
            tired = pair >= _PATIENT_PAIRS and time.monotonic() - start > patience
            if result is not Result.INCONCLUSIVE or tired:
                break
    base_seconds = geometric_mean(theirs for _, theirs in times)
    return CheckResult(result, f"{len(logs)} pairs of processes", base_seconds * (1 + change[0]), base_seconds, change)
