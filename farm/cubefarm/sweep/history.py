"""The calls of one set on one kind of device, and what their studies learn from each other and from the journal."""

from collections import defaultdict

import numpy as np

from cubefarm.backends.device import Device
from cubefarm.calls.distance import CallDistance
from cubefarm.calls.spec import op_in
from cubefarm.declare.tunable import Variant
from cubefarm.measure.jobs import Outcome, Status
from cubefarm.space import Config
from cubefarm.store.journal import CallResult, Effort, Journal, Subject
from cubefarm.sweep.candidates import Candidates
from cubefarm.sweep.plan import Options

_PRIOR_CALLS, _PRIOR_DEVICES, _SIBLINGS = 6, 3, 6
_MAX_PRIOR_BATCHES, _SEARCHED_FOR_SIBLINGS = 200, 256


class SetHistory:
    def __init__(
        self,
        calls: list[str],
        field: Candidates,
        device: Device,
        options: Options,
        journal: Journal,
        incumbents: dict[Subject, Variant],
    ) -> None:
        self.calls, self.field, self.device, self.options = calls, field, device, options
        self._journal, self._incumbents = journal, incumbents
        self.built: dict[str, list[Config]] = {name: [] for name in field.spaces}
        self._built: set[str] = set()
        self.keys: dict[str, str | None] = {}  # of the calls whose inputs have been made
        op = op_in(calls[0]) + "("
        earlier = [call for call, other in journal.subjects() if other == device and call.startswith(op)]
        self._kin = CallDistance(list(dict.fromkeys(calls + earlier)))
        self._swept, self._measured = np.zeros((2, len(self._kin.calls)), bool)
        self._swept[: len(calls)] = True
        self._measured[list(map(self._kin.place, earlier))] = True

    def is_current(self, call: str) -> bool:
        verdict, options = self.verdict(call), self.options
        effort = Effort.EXHAUSTED if options.exhaustive or options.budget is not None else Effort.SETTLED
        if not verdict or not verdict.entry:
            return False
        unchanged = verdict.basis == self.field.basis_of(verdict.entry)
        return unchanged and verdict.effort >= effort and verdict.limits in (None, options.limits)

    def refusal(self, call: str, error: str) -> CallResult:
        self.keys[call] = None  # so that it is no other call's sibling
        return CallResult(call, self.device, self.field.basis, Effort.CUT_SHORT, None, None, error, ())

    def resumed(self, call: str) -> list[Outcome]:
        """The journal's outcomes that hold for this code and these limits. Starts the call's study."""
        self._measured[self._kin.place(call)] = True
        outcomes = [
            outcome
            for batch in self._journal.batches((call, self.device), void=False)
            for outcome in batch.outcomes
            if batch.stamps.get(outcome.tunable) == self.field.stamps.get(outcome.tunable)
            and (outcome.status != Status.TIMED_OUT or batch.limits == self.options.limits)
            and self.field.has(outcome.variant)
        ]
        for outcome in outcomes:
            if outcome.seconds:
                self.note_built(outcome.variant)
        return outcomes

    def incumbent(self, call: str) -> Variant | None:
        variant = self._winner(call) or self._incumbents.get((call, self.device))
        return variant if variant and self.field.has(variant) else None

    def verdict(self, call: str) -> CallResult | None:
        return self._journal.verdicts.get((call, self.device))

    def challengers(self, call: str) -> list[Variant]:
        """The winners of its neighbours that a call with a choice has not tried."""
        if not (verdict := self.verdict(call)) or not verdict.entry or verdict.effort == Effort.EXHAUSTED:
            return []
        winners = filter(None, map(self.incumbent, self._kin.nearest(call, _PRIOR_CALLS, self._measured)))
        tried = {outcome.variant.identity for outcome in self.resumed(call)}
        return list({variant.identity: variant for variant in winners if variant.identity not in tried}.values())

    def _winner(self, call: str) -> Variant | None:
        verdict = self.verdict(call)
        return verdict.entry.choices[0].variant if verdict and verdict.entry else None

    def note_built(self, variant: Variant) -> None:
        if variant.identity not in self._built and variant.tunable not in self.field.exact:
            self._built.add(variant.identity)
            self.built[variant.tunable].append(variant.config)

    def priors(self, call: str) -> dict[str, list[list[tuple[Config, float | None]]]]:
        """For each tunable, nearest first: this call under older code and on other devices, then its neighbours."""
        subjects = [(call, other) for other in sorted(self._journal.devices, key=lambda other: other != self.device)]
        neighbours = [(other, self.device) for other in self._kin.nearest(call, _PRIOR_CALLS, self._measured)]
        priors = defaultdict(list)
        for subject in subjects[: _PRIOR_DEVICES + 1] + neighbours:
            for name, history in self._histories(subject, stale_only=subject == (call, self.device)).items():
                priors[name].append(history)
        return priors

    def siblings(self, call: str) -> tuple[str, ...]:
        """Swept calls that may have its key: the nearest, and the farthest of those known to."""
        if (key := self.keys.get(call, "")) is None:
            return ()
        near = self._kin.nearest(call, _SEARCHED_FOR_SIBLINGS, self._swept)
        same = [other for other in near if self.keys.get(other) == key]
        unknown = [other for other in near[:_SIBLINGS] if other not in self.keys]
        return tuple(dict.fromkeys(same[:_SIBLINGS] + same[-2:] + unknown))

    def _histories(self, subject: Subject, stale_only: bool) -> dict[str, list[tuple[Config, float | None]]]:
        latest: dict[str, dict[str, tuple[Config, float | None]]] = defaultdict(dict)
        for batch, _ in zip(self._journal.batches(subject), range(_MAX_PRIOR_BATCHES), strict=False):
            for outcome in batch.outcomes:
                if not stale_only or batch.stamps.get(outcome.tunable) != self.field.stamps.get(outcome.tunable):
                    latest[outcome.tunable][outcome.variant.identity] = outcome.config, outcome.seconds
        return {name: list(history.values()) for name, history in latest.items()}
