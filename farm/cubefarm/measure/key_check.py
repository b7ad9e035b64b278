"""The other calls with a swept call's key, on which its choices are tried."""

from dataclasses import replace

from cubefarm.calls.parse import parse_call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import CaseId, FinalJob, Job, Launched, Status
from cubefarm.measure.probes import parted_calls, ragged_calls
from cubefarm.worker.supervisor import RequestContext, Supervisor, Unsolved


class KeyCheck:
    def __init__(self, runner: Supervisor, errand: RequestContext, job: Job, terms: FinalJob, key: str) -> None:
        self._runner, self._errand, self._key = runner, errand, key
        self._oracles, self._default = job.oracles, terms.default
        call = parse_call(job.call)
        usual = [*terms.siblings, *ragged_calls(call)]
        self._parted = [text for text in parted_calls(call) if text not in usual]
        self.calls = list(dict.fromkeys(usual + self._parted))  # those that turn out to be no relatives are dropped
        self._refused: set[str] = set()  # by one variant's oracles. The next variant may find an oracle in that one
        self._draws: dict[str, int] = {}

    async def passed_by(self, variant: Variant) -> tuple[dict[str, Launched], str | None]:
        """The calls on which the variant is right. Raises Failure if it fails on one, other than by refusing it.

        A failure where equal sizes shrink apart is returned instead: the operation may be meant for squares alone.
        """
        passed: dict[str, Launched] = {}
        for call in list(self.calls):
            errand = self._errand_for(call, variant)
            try:
                if not await self._has_key(errand):
                    raise Unsolved
                if errand.oracles or not self._oracles:
                    passed[call] = await self._runner.ask(errand, "verify", variant, 0, suspect=variant)
            except Unsolved as error:
                if not error.refused or call in self._refused:
                    self.calls.remove(call)
                self._refused.add(call)
            except Failure as failure:
                if failure.status is Status.UNSUPPORTED:
                    continue
                cause = f"{failure.status} on {call}: {failure.message}"
                if call not in self._parted:
                    raise Failure(failure.status, cause) from None
                if not await self._breaks_default(errand):
                    return {other: passed[other] for other in passed if other not in self._parted}, cause
                self.calls.remove(call)
        return passed, None

    def _errand_for(self, call: str, variant: Variant) -> RequestContext:
        """With no reference, the default variant is one. Where it refuses, no variant may vouch for itself."""
        if not self._oracles or variant == self._default:
            return replace(self._errand, problem=CaseId(call, is_probe=True), oracles=list(self._oracles))
        others = (oracle for oracle in self._oracles if oracle != variant)
        oracles = sorted(others, key=lambda oracle: oracle.tunable == variant.tunable and oracle != self._default)
        draw = self._draws.setdefault(variant.identity, len(self._draws) + 1)  # an answer is kept by its problem
        return replace(self._errand, problem=CaseId(call, draw, is_probe=True), oracles=oracles)

    async def _has_key(self, errand: RequestContext) -> bool:
        try:
            return await self._runner.ask(errand, "key") == self._key
        except Failure:  # `inputs` or `key` refuses these sizes
            return False

    async def _breaks_default(self, errand: RequestContext) -> bool:
        """Then the reference was lenient, and no application makes this call."""
        try:
            if self._default:
                await self._runner.ask(errand, "verify", self._default, 0, suspect=self._default)
        except Failure as failure:
            return failure.status is Status.CRASHED
        return False
