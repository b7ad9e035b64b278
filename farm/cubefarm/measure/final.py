"""The final of a call: the leaders are ranked on one device, and those to be chosen prove themselves."""

from dataclasses import replace

from cubefarm.calls.parse import parse_call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import CaseId, FinalJob, Job, Launched, Outcome, Report
from cubefarm.measure.key_check import KeyCheck
from cubefarm.measure.sampling import Timing
from cubefarm.store.cache import StoredChoice
from cubefarm.worker.deadline import SETUP_SECONDS
from cubefarm.worker.supervisor import RequestContext, Supervisor

_FOR_THE_CALL, _FOR_THE_KEY = 2, 3  # the most choices that an entry keeps
REPEAT_SECONDS, _OTHERS_REPEAT_SECONDS = 0.05, 0.015  # of looking for a flaky answer, in the winner and the rest
_ALIGNMENT = 16  # of every generated array


class Final:
    def __init__(self, runner: Supervisor, job: Job, terms: FinalJob, errand: RequestContext) -> None:
        self._runner, self._job, self._terms, self._errand = runner, job, terms, errand
        self._rejected: list[Outcome] = []
        self._verified: dict[str, StoredChoice | None] = {}
        self._binaries: dict[str, bytes] = {}
        self._notes: list[str] = []
        self._failed_for_key: list[tuple[Variant, bool]] = []

    async def run(self) -> Report:
        """With no choices if the leader was rejected: the search may have followed it, and must go on."""
        facts = await self._runner.ask(self._errand, "facts")
        ranking = await self._ranking()
        reference_seconds = await self._runner.ask(replace(self._errand, limit=SETUP_SECONDS), "time_reference")
        reserves = [(outcome.variant, Timing(outcome.seconds or 0, outcome.spread)) for outcome in self._terms.reserves]
        candidates, leader_stands, kept = ranking + reserves, not self._rejected, 0
        for variant, timing in candidates:
            if kept < _FOR_THE_CALL:
                kept += await self._verify(variant, timing) is not None
                leader_stands &= kept > 0
        if not (leader_stands and kept):
            return Report(tuple(self._rejected), facts, doubtful=not kept)
        if any(str(array.normalised()) not in facts.arguments for array in parse_call(self._job.call).arrays()):
            self._notes.append(f"`inputs` changes its arrays, so it serves the arguments ({facts.arguments})")
        if facts.key is not None:
            await self._serve_key(candidates, facts.key)
        verified = filter(None, self._verified.values())
        choices = tuple(choice for place, choice in enumerate(verified) if place < _FOR_THE_CALL or choice.serves_key)
        binaries = {digest: self._binaries[digest] for choice in choices for digest in choice.binaries.values()}
        return Report(
            tuple(self._rejected),
            facts,
            choices=choices,
            binaries=tuple(binaries.items()),
            notes=tuple(self._notes),
            failed_for_key=tuple(self._failed_for_key),
            reference_seconds=reference_seconds,
            default_seconds=next((time.seconds for variant, time in ranking if variant == self._terms.default), None),
        )

    async def _ranking(self) -> list[tuple[Variant, Timing]]:
        finalists = list(self._job.variants)
        while finalists:
            incumbent = finalists.index(self._terms.incumbent) if self._terms.incumbent in finalists else None
            try:
                terms = incumbent, self._job.best_seconds, self._terms.seconds
                places = await self._runner.ask(self._errand, "final", finalists, *terms)
                return [(finalists[index], timing) for index, timing in places]
            except Failure as failure:
                self._reject(finalists.pop(failure.index), failure, "in the final")
        return []

    async def _verify(self, variant: Variant, timing: Timing) -> StoredChoice | None:
        if variant.identity not in self._verified:
            seconds = _OTHERS_REPEAT_SECONDS if self._verified else REPEAT_SECONDS
            self._verified[variant.identity] = None
            fresh = replace(self._errand, problem=CaseId(self._job.call, draw=1))
            try:
                launched = await self._runner.ask(fresh, "verify", variant, seconds, suspect=variant)
            except Failure as failure:
                self._reject(variant, failure, "on fresh inputs")
            else:
                alignment = _ALIGNMENT if launched.from_source else 1
                self._verified[variant.identity] = StoredChoice(
                    *variant, "", *timing, False, self._shipped(launched), alignment
                )
        return self._verified[variant.identity]

    async def _serve_key(self, candidates: list[tuple[Variant, Timing]], key: str) -> None:
        """Goes down the ranking until each relative of the call has a choice that was right on it."""
        relatives = KeyCheck(self._runner, self._errand, self._job, self._terms, key)
        general = [(variant, timing) for variant, timing in candidates if variant.tunable not in self._terms.exact]
        served: set[str] = set()
        serving = 0
        for variant, timing in general:
            if serving == _FOR_THE_KEY or served >= set(relatives.calls):
                break
            if not (choice := await self._verify(variant, timing)):
                continue
            try:
                passed, failure_apart = await relatives.passed_by(variant)
            except Failure as failure:
                self._notes.append(f"{variant} serves no other call: {failure.message}")
                self._failed_for_key.append((variant, False))
                continue
            if failure_apart:
                self._notes.append(f"{variant} serves no call in which its equal sizes differ: {failure_apart}")
                self._failed_for_key.append((variant, True))
            if passed.keys() - served:
                served, serving = served | passed.keys(), serving + 1
                used = {program: binary for each in passed.values() for program, binary in self._shipped(each).items()}
                self._verified[variant.identity] = choice._replace(serves_key=True, binaries=used | choice.binaries)
        if general and not serving:
            self._notes.append(
                "its choice serves this call alone: no variant was shown right on another call with this key"
            )

    def _shipped(self, launched: Launched) -> dict[str, str]:
        self._binaries.update(launched.binaries.values())
        return {program: digest for program, (digest, _) in launched.binaries.items()}

    def _reject(self, variant: Variant, failure: Failure, when: str) -> None:
        self._rejected.append(Outcome(*variant, failure.status, message=f"{when}, {failure.message}"))
