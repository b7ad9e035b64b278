"""What the searches of one set on one kind of device learn from each other and from the journal."""

from collections import defaultdict
from contextlib import suppress
from itertools import islice

import numpy as np

from cubefarm.backends.device import Device
from cubefarm.calls.distance import CallDistance
from cubefarm.calls.parse import parse_call
from cubefarm.calls.spec import Call, op_in
from cubefarm.declare.fingerprint import libraries
from cubefarm.declare.tunable import Variant
from cubefarm.errors import BadInput
from cubefarm.measure.jobs import VoteDone
from cubefarm.search.guided import STARTS
from cubefarm.space import Config
from cubefarm.store.journal import Journal
from cubefarm.store.migration import VERSION_1
from cubefarm.store.outcomes import CallResult, Effort, Outcome, Status, Subject, current_outcomes
from cubefarm.sweep.candidates import Candidates
from cubefarm.sweep.plan import Options

_PRIOR_CALLS, _PRIOR_DEVICES, _MAX_PRIOR_BATCHES = 6, 3, 200
_SAME_KEY_CALLS, _SEARCHED_FOR_KEY = 2, 256

History = list[tuple[Config, float | None]]


class SetHistory:
    """A set's calls on one kind of device: which are current, what each may resume from, and which are alike."""

    def __init__(
        self,
        calls: list[Call],
        candidates: Candidates,
        device: Device,
        options: Options,
        journal: Journal,
        incumbents: dict[Subject, Variant],
    ) -> None:
        self.calls, self.candidates, self.device, self.options = calls, candidates, device, options
        self._journal, self._incumbents = journal, incumbents
        self.built: dict[str, list[Config]] = {name: [] for name in candidates.spaces}
        self._built: set[str] = set()
        self.keys: dict[Call, str | None] = {}  # of the calls whose inputs have been made
        self.votes: dict[Call, VoteDone] = {}  # of a voted set's calls, for their rematches
        earlier = self._calls_in_journal()
        self._distance = CallDistance(list(dict.fromkeys(calls + earlier)))
        self._swept, self._measured = np.zeros((2, len(self._distance.calls)), bool)
        self._swept[: len(calls)] = True
        self._measured[list(map(self._distance.place, earlier))] = True

    def is_current(self, call: Call) -> bool:
        result, options = self.result(call), self.options
        if not result or not result.entry or result.entry.doubtful:
            return False
        if libraries.changes(result.entry.libraries):
            return False
        if options.retry and any(
            o.has_failed for o in current_outcomes(self._journal.batches((call.text, self.device)))
        ):
            return False
        effort = Effort.EXHAUSTED if options.exhaustive or options.budget is not None else Effort.SETTLED
        unchanged = result.sweep_digest == self.candidates.sweep_digest(result.entry)
        return unchanged and result.effort >= effort and result.limits in (None, options.limits)

    def refusal(self, call: Call, error: str) -> CallResult:
        self.keys[call] = None  # so that no other call is tried on it
        digest = self.candidates.sweep_digest(None)
        return CallResult(call.text, self.device, digest, Effort.CUT_SHORT, None, None, error, ())

    def resumed(self, call: Call) -> list[Outcome]:
        """The journal's outcomes that hold for this code and these limits. Starts the call's search."""
        self._measured[self._distance.place(call)] = True
        self._adopt_version_1(call)
        versions = self.candidates.code_versions(call)
        latest = {
            outcome.variant.identity: outcome
            for batch in self._journal.batches((call.text, self.device), include_failed_sweeps=False)
            for outcome in batch.outcomes
            if batch.code_versions.get(outcome.tunable) == versions.get(outcome.tunable)
            and (outcome.status != Status.TIMED_OUT or batch.limits == self.options.limits)
            and self.candidates.has(outcome.variant)
        }
        for outcome in latest.values():
            if outcome.seconds:
                self.note_built(outcome.variant)
        return list(latest.values())

    def incumbent(self, call: Call) -> Variant | None:
        result = self.result(call)
        if result and result.entry:
            variant: Variant | None = result.entry.choices[0].variant
        else:
            variant = self._incumbents.get((call.text, self.device))
        return variant if variant and self.candidates.has(variant) else None

    def result(self, call: Call) -> CallResult | None:
        return self._journal.results.get((call.text, self.device))

    def challengers(self, call: Call) -> list[Variant]:
        """The winners of its neighbours that a call with a choice has not tried."""
        if not (result := self.result(call)) or not result.entry or result.effort == Effort.EXHAUSTED:
            return []
        winners = filter(None, map(self.incumbent, self._distance.nearest(call, _PRIOR_CALLS, self._measured)))
        tried = {outcome.variant.identity for outcome in self.resumed(call)}
        return list({variant.identity: variant for variant in winners if variant.identity not in tried}.values())

    def is_built(self, variant: Variant) -> bool:
        return variant.identity in self._built

    def note_built(self, variant: Variant) -> None:
        if variant.identity not in self._built and variant.tunable not in self.candidates.exact:
            self._built.add(variant.identity)
            self.built[variant.tunable].append(variant.config)

    def priors(self, call: Call) -> dict[str, list[History]]:
        """For each tunable, nearest first: this call under older code and on other devices, then its neighbours."""
        devices = sorted(self._journal.devices, key=lambda other: other != self.device)[: _PRIOR_DEVICES + 1]
        subjects = [(call.text, device) for device in devices]
        near = self._distance.nearest(call, _PRIOR_CALLS, self._measured)
        subjects += [(other.text, self.device) for other in near if not self._has_barely_begun(other)]
        priors, current = defaultdict(list), self.candidates.code_versions(call)
        for subject in subjects:
            for name, history in self._histories(
                subject, current if subject == (call.text, self.device) else {}
            ).items():
                priors[name].append(history)
        return priors

    def same_key_calls(self, call: Call) -> tuple[Call, ...]:
        """Swept calls that may have its key: the nearest, and the farthest of those known to."""
        if (key := self.keys.get(call, "")) is None:
            return ()
        near = self._distance.nearest(call, _SEARCHED_FOR_KEY, self._swept)
        same = [other for other in near if self.keys.get(other) == key]
        unknown = [other for other in near[:_SAME_KEY_CALLS] if other not in self.keys]
        return tuple(dict.fromkeys(same[:_SAME_KEY_CALLS] + same[-_SAME_KEY_CALLS:] + unknown))

    def _has_barely_begun(self, call: Call) -> bool:
        """Then its best config is a random one, which no other call need try."""
        batches = islice(self._journal.batches((call.text, self.device)), STARTS)
        return not self.result(call) and sum(len(batch.outcomes) for batch in batches) < STARTS

    def _calls_in_journal(self) -> list[Call]:
        by_text = {call.text: call for call in self.calls}
        found = []
        for text, device in self._journal.subjects():
            if device == self.device and op_in(text) == self.calls[0].op:
                with suppress(BadInput):
                    found.append(by_text.get(text) or parse_call(text))
        return found

    def _adopt_version_1(self, call: Call) -> None:
        """Files an older journal's timings under today's code. They only steer: the final times and verifies again."""
        result = self.result(call)
        if result and result.entry and result.entry.form:
            return
        batches = list(self._journal.batches((call.text, self.device)))
        versions = [version for batch in batches for version in batch.code_versions.values()]
        if versions and all(version.startswith(VERSION_1) for version in versions):
            outcomes = tuple(outcome for outcome in current_outcomes(batches) if not outcome.has_failed)
            last = batches[-1]
            self._journal.add_batch(
                last._replace(
                    start=last.end, code_versions=self.candidates.code_versions(call), outcomes=outcomes, final=False
                )
            )

    def _histories(self, subject: Subject, left_out: dict[str, str]) -> dict[str, History]:
        """Less the outcomes under the code versions `left_out`."""
        latest: dict[str, dict[str, tuple[Config, float | None]]] = defaultdict(dict)
        for batch in islice(self._journal.batches(subject), _MAX_PRIOR_BATCHES):
            for outcome in batch.outcomes:
                if not left_out or batch.code_versions.get(outcome.tunable) != left_out.get(outcome.tunable):
                    latest[outcome.tunable][outcome.variant.identity] = outcome.config, outcome.seconds
        return {name: list(history.values()) for name, history in latest.items()}
