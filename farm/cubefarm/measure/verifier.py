"""What a variant must pass on a call before it may serve it."""

from dataclasses import replace
from typing import NamedTuple

from cubefarm.backends.arrays.base import is_float
from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.findings import CallInfo, Shipped, Verified
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.jobs import Check
from cubefarm.measure.sampling import SLOW_RUN
from cubefarm.measure.session import RequestContext, Session, Unsolved
from cubefarm.measure.smaller import smaller_calls
from cubefarm.measure.values import Pattern
from cubefarm.store.outcomes import Status

REPEAT_SECONDS = 0.05  # of looking for a flaky answer
_SHRINK_ABOVE_SECONDS = 0.01  # of a run
_MOST_UNSET_OUTPUTS = 4
_PROBE_REFERENCE_FACTOR = 20
_STATE_THE_DATA = (
    ". If your data is never like that, state it in the set's `inputs`: an argument that it changes is spared"
)


class Evidence(NamedTuple):
    plain: Verified  # on the call as it was swept
    binaries: Shipped  # from the probes too
    alignments: tuple[int, ...]  # that the arrays need; empty if any will do


class Verifier:
    """Verifies variants on one call. The default is spared the probes, since an untuned call runs it anyway."""

    def __init__(
        self, session: Session, context: RequestContext, info: CallInfo, first_default: Variant, default: Variant | None
    ) -> None:
        """`default` is what an untuned call ends up running. A check that it fails too is dropped."""
        self._session, self._info = session, info
        self._first_default, self._default = first_default, default
        self._context = context
        # A probe's values may send the reference into a long loop.
        reference_limit = max(context.limit, _PROBE_REFERENCE_FACTOR * info.reference_seconds)
        self.probe_context = replace(context, reference_limit=min(reference_limit, context.reference_limit))
        self._checks = self._all_checks()
        self.traps: list[tuple[str, Check]] = []  # each check that was failed, after the tunable that failed it

    async def verify(self, variant: Variant, seconds: float, repeat_seconds: float = REPEAT_SECONDS) -> Evidence:
        """Raises Failure. One run of the variant takes about `seconds`."""
        context = self._context.about(variant)
        is_spared = variant == self._first_default or self._info.is_voted
        may_shrink = not is_spared and seconds > _SHRINK_ABOVE_SECONDS
        if may_shrink and (evidence := await self._verify_on_smaller_calls(variant, repeat_seconds)):
            return evidence
        try:
            if is_spared and seconds > SLOW_RUN:
                plain = await self._session.run(context, Bench.verify, variant)
            else:
                plain = await self._session.run(context, Bench.verify_repeatedly, variant, repeat_seconds)
        except Failure as failure:
            raise replace(failure, message=f"on fresh inputs, {failure.message}") from None
        if is_spared:
            return Evidence(plain, plain.binaries, ())
        binaries = dict(plain.binaries)
        for check in self._checks:
            if verified := await self._passed(check, variant, plain.known_error):
                binaries |= verified.binaries
        alignments, launched = await self._alignments(variant, plain)
        return Evidence(plain, launched | binaries, alignments)

    async def _verify_on_smaller_calls(self, variant: Variant, repeat_seconds: float) -> Evidence | None:
        """None unless the variant is right on them, and launches there just the kernels that it launches here."""
        call = self._context.case.call
        if not self._session.is_isolated or self._context.stand_ins or call.values or self._info.has_overlap:
            return None
        contexts = [
            self.probe_context.about(variant, case=CaseId(other, is_resized=True)) for other in smaller_calls(call)
        ]
        if not contexts:
            return None
        try:
            launched = [(await self._session.run(context, Bench.verify, variant)).binaries for context in contexts]
        except (Failure, Unsolved):
            return None
        if not all(launched):
            return None
        # A kernel may take shared scratch space only for large calls.
        plain = await self._passed(Check(Bench.verify_in_threads, self._context.case), variant, 0.0)
        if not plain or any(binaries.keys() != plain.binaries.keys() for binaries in launched):
            return None
        binaries = dict(plain.binaries)
        needs: list[tuple[int, ...]] = []
        for context in contexts:
            verifier = Verifier(self._session, context, self._info, self._first_default, self._default)
            verifier.traps = self.traps
            evidence = await verifier.verify(variant, 0.0, repeat_seconds / len(contexts))
            binaries |= evidence.binaries
            needs += filter(None, [evidence.alignments])
        return Evidence(plain, binaries, tuple(map(max, zip(*needs, strict=True))))

    def _all_checks(self) -> list[Check]:
        case, info = self._context.case, self._info
        arrays = info.call.arrays()
        checks = [Check(Bench.verify_refilled, case), Check(Bench.verify_in_threads, case)] if arrays else []
        for pattern in Pattern:
            if any(pattern.changes(spec.dtype) for spec in info.free_arrays):
                checks.append(pattern_check(case, pattern))
        for place in [place for place in info.outputs if is_float(arrays[place].dtype)][:_MOST_UNSET_OUTPUTS]:
            when = f"when array {place + 1} starts as NaN, as an empty one may, "
            checks.append(Check(Bench.verify, case._replace(unset_output=place), when))
        return checks

    async def _passed(self, check: Check, variant: Variant, known_error: float) -> Verified | None:
        """None if the check does not apply."""
        try:
            return await run_check(self._session, self.probe_context, check, variant, known_error)
        except Failure:
            if await self._default_fails(check, known_error):  # then no working application makes such a call
                self._checks = [other for other in self._checks if other != check]
                return None
            self.traps.append((variant.tunable, check))
            raise

    async def _default_fails(self, check: Check, known_error: float) -> bool:
        if not self._default:
            return False
        try:
            await run_check(self._session, self.probe_context, check, self._default, known_error)
        except Failure:
            return True
        return False

    async def _alignments(self, variant: Variant, plain: Verified) -> tuple[tuple[int, ...], Shipped]:
        """Tries it on arrays that are less and less aligned than it has seen, which are also all separate."""
        seen = plain.alignments
        highest = max(seen, default=0)
        rungs = [rung for rung in (1, 16, 32, 64, 128, 256, 512) if self._info.least_alignment <= rung < highest]
        if not self._session.is_isolated:  # an aligned load would end the application
            rungs = []
        for rung in rungs:
            context = self.probe_context.about(
                variant, case=self._context.case._replace(alignment=rung), confirms=False
            )
            try:
                verified = await self._session.run(context, Bench.verify, variant)
            except (Failure, Unsolved):
                continue
            return (() if rung == 1 else tuple(min(rung, each) for each in seen)), verified.binaries
        if self._info.has_overlap:
            apart = Check(Bench.verify, self._context.case._replace(alignment=highest), "on separate arrays, ")
            await run_check(self._session, self.probe_context, apart, variant, 0.0)
        return seen, {}


def pattern_check(case: CaseId, pattern: Pattern) -> Check:
    return Check(Bench.verify, case._replace(pattern=pattern), f"on {pattern}, ", _STATE_THE_DATA)


async def run_check(
    session: Session, context: RequestContext, check: Check, variant: Variant, known_error: float
) -> Verified | None:
    """None if the reference or the variant refuses the case. Raises Failure."""
    own = context.about(variant, case=check.case, stand_ins=list(context.stand_ins))
    try:
        return await session.run(own, check.step, variant, known_error)
    except Unsolved:
        return None
    except Failure as failure:
        if failure.status is Status.UNSUPPORTED:
            return None
        raise replace(failure, message=f"{check.when}{failure.message}{check.advice}") from None
    finally:
        context.device_seconds += own.device_seconds
