"""The final of a call: the leaders are ranked on one device, the best are verified, and an entry is made."""

import time

from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.finalists import seconds_of
from cubefarm.measure.findings import CallInfo, Shipped
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.jobs import FinalDone, FinalJob
from cubefarm.measure.key_check import KeyCheck
from cubefarm.measure.ranking import Placed, Ranker
from cubefarm.measure.session import RequestContext, Session, Unsolved
from cubefarm.measure.verifier import REPEAT_SECONDS, Verifier
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.outcomes import Outcome

_FOR_THE_KEY = 3  # the most choices that serve a key
_FALLBACK_BELOW = 0.005  # seconds of a run, above which a fallback is not worth verifying
_FALLBACK_SHARE = 0.9  # of the default's time
_OTHERS_REPEAT_SECONDS = 0.015
_TOO_SHORT_FOR_THREADS, _LONG_ENOUGH_FOR_THREADS = 10e-6, 0.01


async def run_final(session: Session, job: FinalJob, context: RequestContext) -> FinalDone:
    return await _Final(session, job, context, await session.run(context, Bench.info)).run()


class _Final:
    """Goes down the ranking until the call, and then its key, has verified choices."""

    def __init__(self, session: Session, job: FinalJob, context: RequestContext, info: CallInfo) -> None:
        self._session, self._job, self._context, self._info = session, job, context, info
        self._default = job.working_default
        self._verifier = Verifier(session, context, info, job.first_default, self._default)
        self._rejected: list[Outcome] = []
        self._choices: dict[str, StoredChoice | None] = {}  # by variant; None for one that was rejected
        self._written: set[int] = set()
        self._all_dense = True  # the choices' results
        self._binaries: dict[str, bytes] = {}
        self._notes: list[str] = []
        self._failed_for_key: list[Variant] = []
        self._largest_call = job.call  # of those that a choice passed on

    async def run(self) -> FinalDone:
        ranker = Ranker(self._session, self._job, self._context, self._info.device.threads)
        ranking, doubtful = await ranker.run()
        self._rejected += ranker.rejected
        reserves = list(map(Placed.by_trial, self._job.reserves))
        candidates = ranking[:1] + sorted(ranking[1:] + reserves, key=lambda placed: placed.timing)
        winner = None if self._rejected else await self._choice(candidates[0])
        if not winner:
            works = await self._first_verified(candidates)
            return FinalDone(tuple(self._rejected), None, traps=tuple(self._verifier.traps), device_suspect=not works)
        if self._session.is_isolated and not winner.as_default and winner.seconds < _FALLBACK_BELOW:
            await self._first_verified(self._fallbacks(winner, candidates[1:]))
        for_the_call = set(self._choices)
        if self._info.key is not None:
            await self._serve_key(candidates)
        in_order = filter(None, (self._choices.get(placed.variant.identity) for placed in candidates))
        choices = [choice for choice in in_order if choice.serves_key or choice.variant.identity in for_the_call]
        entry = await self._entry(choices, ranking, doubtful)
        binaries = {digest: self._binaries[digest] for choice in choices for digest in choice.binaries.values()}
        return FinalDone(tuple(self._rejected), entry, binaries, tuple(self._notes))

    def _fallbacks(self, winner: StoredChoice, others: list[Placed]) -> list[Placed]:
        """The default needs no probes, so it goes before those that are hardly faster."""
        if not winner.alignments:  # what else stops the winner, such as an edit, stops its tunable's other configs too
            others = [placed for placed in others if placed.variant.tunable != winner.tunable]
        default = next(filter(self._is_default, others), None)
        if not default:
            return others
        faster = [placed for placed in others if placed.timing.seconds < _FALLBACK_SHARE * default.timing.seconds]
        return [*faster, default, *others]

    async def _first_verified(self, candidates: list[Placed]) -> bool:
        for placed in candidates:
            if await self._choice(placed):
                return True
        return False

    async def _choice(self, placed: Placed) -> StoredChoice | None:
        """None if the variant fails its verification."""
        variant, timing = placed
        if variant.identity not in self._choices:
            repeat_seconds = _OTHERS_REPEAT_SECONDS if self._choices or self._is_default(placed) else REPEAT_SECONDS
            self._choices[variant.identity] = None
            try:
                evidence = await self._verifier.verify(variant, timing.seconds, repeat_seconds)
            except Failure as failure:
                self._reject(variant, failure)
                return None
            self._written |= evidence.plain.written
            self._all_dense &= evidence.plain.is_dense
            self._choices[variant.identity] = StoredChoice(
                *variant,
                self._job.fingerprints[variant.tunable],
                *timing,
                binaries=self._shipped(evidence.binaries),
                alignments=evidence.alignments,
                as_default=self._is_default(placed),
            )
        return self._choices[variant.identity]

    async def _serve_key(self, candidates: list[Placed]) -> None:
        """Until a choice leaves nothing of the key to a slower one."""
        context = self._verifier.probe_context
        key_check = KeyCheck(self._session, context, self._info, self._default, self._job.same_key_calls)
        general = [p for p in candidates if p.variant.tunable not in self._job.exact or self._is_default(p)]
        serving = 0
        for placed in general:
            if not (choice := await self._choice(placed)):
                continue
            if choice.as_default and (not choice.binaries or choice.tunable in self._job.exact):
                self._choices[choice.variant.identity] = choice._replace(serves_key=True)
                return
            try:  # the default needs no evidence, but the other sizes may need other binaries
                evidence = await key_check.evidence(choice.variant, choice.seconds, quickly=choice.as_default)
            except Failure as failure:
                self._notes.append(f"{choice.variant} serves no other call: {failure}")
                self._failed_for_key.append(choice.variant)
                continue
            self._notes += filter(None, [evidence.note])
            self._largest_call = max([self._largest_call, *evidence.calls], key=lambda call: call.bytes)
            if evidence.passed or choice.as_default:
                serving += 1
                self._choices[choice.variant.identity] = choice._replace(
                    serves_key=True,
                    binaries=self._shipped(evidence.binaries) | choice.binaries,
                    coverage=None if choice.as_default else evidence.coverage(self._info.call),
                )
            if evidence.is_complete or choice.as_default or serving == _FOR_THE_KEY:
                break
        if general and not serving:
            self._notes.append(
                "its choice serves this call alone: no variant was shown right on another call with this key"
            )

    async def _entry(self, choices: list[StoredChoice], ranking: list[Placed], doubtful: bool) -> Entry:
        job, info, run = self._job, self._info, self._session.run
        if not {array.normalised() for array in job.call.arrays()} <= set(info.call.arrays()):
            self._notes.append(f"`inputs` changes its arrays, so it serves the arguments ({info.call.arguments})")
        faulty = [*self._failed_for_key, *job.faulty, *(outcome.variant for outcome in self._rejected)]
        needs_guards = info.outputs and not all(choice.as_default for choice in choices)
        uses_threads, default_uses_threads = await self._thread_use(choices)
        in_final = next((placed.timing.seconds for placed in ranking if placed.variant == self._default), None)
        return Entry(
            set_name=job.set_name,
            device=info.device,
            arguments=info.call.arguments,
            key=info.key,
            call=job.call.text,
            choices=tuple(choices),
            default_seconds=in_final,
            reference_seconds=await run(self._context, Bench.time_reference) if self._session.is_isolated else None,
            caches=info.caches,
            measured=time.time(),
            faulty=tuple(variant.fault_id(job.fingerprints[variant.tunable]) for variant in faulty),
            form=info.call.form,
            numbers=info.call.numbers,
            written=tuple(sorted(self._written)),
            updated=await run(self._context, Bench.updated) if needs_guards else (),
            aliases=info.aliases,
            uses_threads=uses_threads,
            default_uses_threads=default_uses_threads,
            searched=job.searched,
            doubtful=doubtful,
            dense_results=info.dense_results if self._all_dense else await run(self._context, Bench.untuned_is_dense),
        )

    async def _thread_use(self, choices: list[StoredChoice]) -> tuple[bool, bool]:
        """Whether any tunable's best variant would use more threads than one, and whether the default would."""
        job = self._job
        if not self._info.device.threads or self._info.is_voted:
            return False, False
        if not self._session.is_isolated or job.first_default.tunable not in job.fingerprints:  # it was skipped
            return True, True
        timed = sorted((*job.finalists, *job.reserves), key=seconds_of, reverse=True)
        if seconds_of(timed[-1]) < _LONG_ENOUGH_FOR_THREADS and await self._default_uses_threads_on_larger_calls():
            return True, True
        if seconds_of(timed[0]) < _TOO_SHORT_FOR_THREADS and not self._binaries:
            return False, False
        rejected = [outcome.variant for outcome in self._rejected]
        leaders = {outcome.tunable: outcome.variant for outcome in timed if outcome.variant not in rejected}
        wanted = filter(None, [self._default, *(choice.variant for choice in choices), *leaders.values()])
        variants = list({variant.identity: variant for variant in wanted}.values())
        try:
            first = await self._session.run(self._context.about(*variants), Bench.first_to_use_threads, variants)
        except Failure:
            first = 0
        return first is not None, first == 0 and self._default is not None

    async def _default_uses_threads_on_larger_calls(self) -> bool:
        """A library takes threads only from some size on, and a choice may serve its key past that size."""
        if not self._default or self._largest_call == self._job.call:
            return False
        context = self._verifier.probe_context.about(self._default, case=CaseId(self._largest_call, is_resized=True))
        try:
            await self._session.run(context, Bench.verify, self._default)  # which builds what it launches there
            return await self._session.run(context, Bench.first_to_use_threads, [self._default]) is not None
        except (Failure, Unsolved):
            return False

    def _is_default(self, placed: Placed) -> bool:
        return placed.variant == self._job.first_default and not self._info.is_voted

    def _shipped(self, launched: Shipped) -> dict[str, str]:
        self._binaries.update(launched.values())
        return {program: digest for program, (digest, _) in launched.items()}

    def _reject(self, variant: Variant, failure: Failure) -> None:
        self._choices[variant.identity] = None
        self._rejected.append(failure.outcome(variant))
