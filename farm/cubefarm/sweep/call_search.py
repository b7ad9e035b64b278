"""One call on one kind of device, from its default variant through the search to its final."""

import math
import time
import zlib
from collections import deque

from cubefarm.declare.tunable import Variant
from cubefarm.measure.jobs import CallInfo, FinalJob, Job, Outcome, Report, Status
from cubefarm.measure.sampling import FINAL_SECONDS
from cubefarm.search import Exploration
from cubefarm.store.cache import Entry
from cubefarm.store.journal import CallResult, Effort
from cubefarm.sweep import faults
from cubefarm.sweep.history import SetHistory

_BATCH_SECONDS, _MAX_BATCH = 1.0, 64
_CLEARLY = 0.95
_ALL_FINALS_SECONDS = 0.7  # of a set: with few calls, each can afford a closer look
_PATIENCE_WHEN_COMPILING_AHEAD = 1.4  # a compile then costs the device nothing
_FINALIST_MARGIN, _MIN_FINALISTS, _MAX_FINALISTS, _FINAL_ROUND_SECONDS = 1.4, 3, 12, 0.01


class CallSearch:
    def __init__(self, call: str, family: SetHistory, challengers: list[Variant] | None = None) -> None:
        """With `challengers` it is a rematch: the call's verdict stands unless one of them is clearly faster."""
        self.call, self.family = call, family
        self._field, self._options = family.field, family.options
        self.outcomes = {outcome.variant.identity: outcome for outcome in family.resumed(call)}
        self.best: Outcome | None = None
        self.in_flight = 0
        self.verdict: CallResult | None = None
        self._incumbent = family.incumbent(call)
        self._untried = deque(v for v in (*self._field.defaults, *filter(None, [self._incumbent])))
        self._exploration: Exploration | None = None
        self._effort: Effort | None = None  # set when the search is over
        self._settled = False
        self._trial_seconds = _BATCH_SECONDS / 4
        self._rank()
        self.standing, self._to_beat = family.verdict(call) if challengers else None, self.best
        self._untried += challengers or ()

    @property
    def default(self) -> Outcome | None:
        """That of the first default variant that accepts the call, else of the last. None until it is known."""
        for variant in self._field.defaults:
            if not (outcome := self.outcomes.get(variant.identity)) or outcome.status != Status.UNSUPPORTED:
                break
        return outcome

    def promise(self) -> float:
        """The seconds of this call that a second more of searching may win."""
        if not self._exploration or not self.best:
            return math.inf
        return self._exploration.promise() * _seconds(self.best)

    def rest(self) -> None:
        if self._exploration and not self.in_flight:
            self._exploration.rest()

    def stop_searching(self) -> None:
        if self._effort is None and self.best:
            self._effort = Effort.SETTLED if self._settled else Effort.CUT_SHORT

    def next_job(self, width: int) -> Job | None:
        """`width` is how many variants the device can compile at once. None if it must wait for reports."""
        variants = self._next_variants(width) if self._effort is None else []
        if variants:
            job = self._job(variants)
        elif self.in_flight:
            return None
        elif self._stands():
            self.verdict = self.standing
            return None
        else:
            if self._effort is None:
                self._effort = Effort.EXHAUSTED if len(self.outcomes) >= self._field.size else Effort.SETTLED
            if not self.best:
                self._conclude(None, faults.why_no_choice(list(self.outcomes.values())), ())
                return None
            job = self._final(self.best)
        self.in_flight += 1
        return job

    def absorb(self, job: Job, report: Report) -> None:
        self.in_flight -= 1
        if self.verdict:
            return
        if report.facts:
            self.family.keys[self.call] = report.facts.key
        for outcome in report.outcomes:
            self._note(outcome, job.final is not None)
        if report.error:
            self._conclude(None, report.error, ())
        elif not job.final:
            self._untried.extend(variant for variant in job.variants if variant.identity not in self.outcomes)
        elif report.choices and report.facts:
            self._conclude(self._entry(report, report.facts), None, report.notes)
        else:  # the leader was rejected: search again without it
            self._exploration = None
            self._effort = None
            self._rank()

    def _note(self, outcome: Outcome, in_final: bool) -> None:
        self.outcomes[outcome.variant.identity] = outcome
        if in_final:
            return
        if outcome.status != Status.UNSUPPORTED:
            self.family.note_built(outcome.variant)
        self._trial_seconds += (outcome.cost + outcome.build_cost - self._trial_seconds) / 4
        if self._exploration:
            self._tell(self._exploration, outcome)
        if _contends(outcome) and (not self.best or _seconds(outcome) < _seconds(self.best)):
            self.best = outcome

    def _rank(self) -> None:
        """A twin stands in for the variant whose time it took, if that one is gone."""
        times = {outcome.seconds for outcome in self.outcomes.values() if _contends(outcome)}
        for identity, outcome in self.outcomes.items():
            if outcome.twin and outcome.seconds not in times:
                self.outcomes[identity] = outcome._replace(twin=False)
                times.add(outcome.seconds)
        self.best = min(filter(_contends, self.outcomes.values()), key=_seconds, default=None)

    def _next_variants(self, width: int) -> list[Variant]:
        """The default goes alone, since its time sets the limit for the others."""
        if not self.default:
            return [] if self.in_flight else [next(v for v in self._field.defaults if v.identity not in self.outcomes)]
        count = max(width, 1, min(int(_BATCH_SECONDS / max(self._trial_seconds, 1e-6)), _MAX_BATCH))
        waiting = {variant.identity: variant for variant in self._untried if variant.identity not in self.outcomes}
        self._untried = deque(list(waiting.values())[count:])
        if waiting:
            return list(waiting.values())[:count]
        if self._stands() or (not self._exploration and self.in_flight):  # it would propose the defaults that are out
            return []
        search = self._search(_PATIENCE_WHEN_COMPILING_AHEAD if width else 1.0)
        proposals = search.ask(count if self._options.exhaustive else min(count, max(width, 2) * 2))
        if not proposals and self._options.budget is not None:
            self._settled |= not self.in_flight
            proposals = search.ask(min(count, max(width, 2) * 2), insist=True)
        return [Variant(*proposal) for proposal in proposals]

    def _stands(self) -> bool:
        return bool(
            self.standing and self.best and self._to_beat and _seconds(self.best) > _CLEARLY * _seconds(self._to_beat)
        )

    def _search(self, patience: float) -> Exploration:
        if not self._exploration:
            family, seed = self.family, zlib.crc32(self.call.encode())
            priors = {} if self._options.exhaustive else family.priors(self.call)
            self._exploration = Exploration(
                self._field.spaces,
                priors,
                family.built,
                exhaustive=self._options.exhaustive,
                patience=patience,
                seed=seed,
            )
            for outcome in self.outcomes.values():
                self._tell(self._exploration, outcome)
        return self._exploration

    @staticmethod
    def _tell(exploration: Exploration, outcome: Outcome) -> None:
        exploration.tell(outcome.tunable, outcome.config, outcome.seconds, outcome.cost, outcome.build_cost)

    def _default_seconds(self) -> float | None:
        return self.default.seconds if self.default else None

    def _job(self, variants: list[Variant], terms: FinalJob | None = None) -> Job:
        best, control = (self.best.seconds, self.best.variant) if self.best else (None, None)
        return Job(self.call, tuple(variants), self._field.oracles, best, self._default_seconds(), control, terms)

    def _final(self, best: Outcome) -> Job:
        ranking = sorted(filter(_contends, self.outcomes.values()), key=_seconds)
        seats = min(max(int(_FINAL_ROUND_SECONDS / _seconds(best)), _MIN_FINALISTS), _MAX_FINALISTS)
        finalists = [outcome for outcome in ranking[:seats] if _seconds(outcome) <= _FINALIST_MARGIN * _seconds(best)]
        present = self.outcomes.get(self._incumbent.identity) if self._incumbent else self.default
        for outcome in (present, self.default):
            if outcome and outcome.seconds and outcome not in finalists:
                finalists.append(outcome)
        leaders = {outcome.tunable: outcome for outcome in reversed(ranking)}  # of each tunable
        spare = [*ranking[: seats + 2], *leaders.values(), *filter(None, [self.default])]
        reserves = {o.variant.identity: o for o in sorted(spare, key=_seconds) if o.seconds and o not in finalists}
        terms = FinalJob(
            present.variant if present else None,
            self.default.variant if self.default else None,
            tuple(reserves.values()),
            self.family.siblings(self.call),
            max(FINAL_SECONDS, _ALL_FINALS_SECONDS / len(self.family.calls)),
            self._field.exact,
        )
        return self._job([outcome.variant for outcome in finalists], terms)

    def _entry(self, report: Report, facts: CallInfo) -> Entry:
        fingerprints = self._field.fingerprints
        faulty = [*report.failed_for_key, *((o.variant, False) for o in self.outcomes.values() if o.is_fault)]
        return Entry(
            set_name=self._field.tunables.name,
            device=self.family.device,
            arguments=facts.arguments,
            key=facts.key,
            call=self.call,
            choices=tuple(choice._replace(fingerprint=fingerprints[choice.tunable]) for choice in report.choices),
            default_seconds=report.default_seconds or self._default_seconds(),
            reference_seconds=report.reference_seconds,
            caches=facts.caches,
            measured=time.time(),
            faulty=tuple(v.mark(fingerprints[v.tunable], apart) for v, apart in faulty if facts.key is not None),
        )

    def _conclude(self, entry: Entry | None, error: str | None, notes: tuple[str, ...]) -> None:
        outcomes = list(self.outcomes.values())
        if (
            entry
            and self._field.oracles
            and self.default
            and self.default.status not in (Status.OK, Status.UNSUPPORTED)
        ):
            notes = (*notes, "the default variant failed, so the next one stood in for a reference: give the set one")
        limits = self._options.limits if any(o.status == Status.TIMED_OUT for o in outcomes) else None
        self.verdict = (not entry and self.standing) or CallResult(
            self.call, self.family.device, self._field.basis_of(entry), self._effort or Effort.CUT_SHORT, limits,
            entry, error, (*faults.summary(outcomes), *notes),
        )  # fmt: skip


def _contends(outcome: Outcome) -> bool:
    return outcome.seconds is not None and not outcome.twin


def _seconds(outcome: Outcome) -> float:
    return outcome.seconds or math.inf
