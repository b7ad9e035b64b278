"""Ends a sweep by fitting models to its timings, for the sets that allow predictions."""

from collections import defaultdict
from collections.abc import Iterable

import msgpack

from cubefarm.backends.device import Device
from cubefarm.calls.spec import op_in
from cubefarm.declare.tunable import Variant
from cubefarm.predict.fit import fit, held_out_regret
from cubefarm.predict.timings import Shape, Timings
from cubefarm.runtime.lookup import threads_suit
from cubefarm.store.entries import Entry
from cubefarm.store.folder import Folder
from cubefarm.store.journal import Journal
from cubefarm.store.models import StoredModel
from cubefarm.store.outcomes import Outcome, Status, Subject
from cubefarm.sweep.candidates import Candidates
from cubefarm.sweep.plan import Plan
from cubejit.program import digest_of

FIT_METHOD = 1  # raise it when a better fit should replace the models in users' folders


def learn(plan: Plan, devices: Iterable[Device], folder: Folder) -> list[StoredModel]:
    """Replaces the folder's models for the plan's sets on these devices, and returns the new ones."""
    predicting = {op.name: path for path, op in plan.sets.items() if op.any_shape}
    entries = folder.entries() if predicting else []
    known = {stored.basis: stored for stored in folder.models}
    learnt = []
    for device in devices:
        for name, path in predicting.items():
            candidates = plan.candidates(path, device.kind)
            own = [entry for entry in entries if entry.set_name == name]
            for group in _groups(own, candidates, device):
                basis = digest_of(msgpack.packb([FIT_METHOD, device, candidates.sweep_digest(None), group]))
                learnt.append(known.get(basis) or _Lessons(candidates, folder.journal, own).model(group, device, basis))
            folder.models = [stored for stored in folder.models if (stored.set_name, stored.device) != (name, device)]
    folder.models += learnt
    return learnt


def _groups(entries: list[Entry], candidates: Candidates, device: Device) -> list[list[Entry]]:
    """The current entries that would serve this device, by their number of sizes."""
    serving = {}
    for entry in sorted(entries, key=lambda entry: entry.device.threads):
        winner = entry.choices[0]
        is_current = entry.form and winner.fingerprint == candidates.fingerprints.get(winner.tunable)
        if is_current and entry.device._replace(threads=device.threads) == device and threads_suit(entry, device):
            serving[entry.call] = entry
    groups = defaultdict(list)
    for entry in serving.values():
        groups[_size_count(entry)].append(entry)
    return [group for group in groups.values() if any(entry.device == device for entry in group)]


def _size_count(entry: Entry) -> int:
    return len(Shape.of(entry.form, entry.numbers).sizes)


def _without(call: Timings, variants: set[int]) -> Timings:
    seconds = {place: own for place, own in call.seconds.items() if place not in variants}
    return call._replace(seconds=seconds, eligible=call.eligible - variants)


class _Lessons:
    """Turns one set's entries and outcomes into plain timings, and those into a model."""

    def __init__(self, candidates: Candidates, journal: Journal, entries: list[Entry]) -> None:
        self._candidates, self._journal = candidates, journal
        self._faulty = {fault for entry in entries for fault in entry.faulty}
        self._failed: set[str] = set()
        self._variants: list[Variant] = []
        self._places: dict[str, int] = {}
        paths = {entry.op for entry in entries}
        for subject in journal.subjects():  # a call that got no entry may still have shown a variant wrong
            result = journal.results.get(subject)
            if op_in(subject[0]) in paths and not (result and result.entry):
                self._note_failures(self._outcomes(subject))

    def model(self, entries: list[Entry], device: Device, basis: str) -> StoredModel:
        op = self._candidates.op
        calls = [self._timings(entry) for entry in entries]
        barred = {place for place, variant in enumerate(self._variants) if self._is_barred(variant)}
        calls = [_without(call, barred) for call in calls if call.seconds.keys() - barred]
        regret = held_out_regret(calls, self._variants) if len(calls) > 1 else None
        model = None
        if regret and regret.beats_default:
            model = fit(calls, self._variants)
        elif calls and op.allows_every_variant:  # it must run something, so it keeps the nearest calls' times
            model = fit(calls, self._variants, with_forest=False)
        return StoredModel(
            op.name,
            device,
            size_count=_size_count(entries[0]),
            forms=tuple(sorted({entry.form for entry in entries})),
            fingerprints=self._candidates.fingerprints,
            measured=max(entry.measured for entry in entries),
            basis=basis,
            uses_threads=any(entry.uses_threads for entry in entries),
            default_uses_threads=any(entry.default_uses_threads for entry in entries),
            regret=regret,
            model=model,
        )

    def _timings(self, entry: Entry) -> Timings:
        """The final's times stand, since they are closer than the trials'. No variant counts as beating its winner."""
        outcomes = self._outcomes((entry.call, entry.device))
        self._note_failures(outcomes)
        measured = (outcome for outcome in outcomes if not outcome.is_estimate)
        trials = {self._place(outcome.variant): outcome.seconds for outcome in measured if outcome.seconds}
        current = [c for c in entry.choices if c.fingerprint == self._candidates.fingerprints.get(c.tunable)]
        finals = {self._place(choice.variant): choice.seconds for choice in current}
        winner, best = next(iter(finals.items()))
        drift = max(best / trials.get(winner, best), 1)  # the device may have been slower by then
        seconds = {place: own * drift for place, own in trials.items()} | finals
        seconds = {place: max(own, best) for place, own in seconds.items()}
        default = entry.default_seconds
        if accepting := [place for place in map(self._place, self._candidates.defaults) if place in seconds]:
            default = default or seconds[accepting[0]]
            seconds[accepting[0]] = default
        eligible = seconds if self._candidates.op.allows_every_variant else finals
        return Timings(Shape.of(entry.form, entry.numbers), seconds, default, frozenset(eligible))

    def _outcomes(self, subject: Subject) -> list[Outcome]:
        """Under today's code."""
        outcomes: list[Outcome] = []
        for batch in self._journal.batches(subject):
            fingerprints = {name: version.partition("/")[0] for name, version in batch.code_versions.items()}
            current = dict(fingerprints.items() & self._candidates.fingerprints.items())
            outcomes += [outcome for outcome in batch.outcomes if outcome.tunable in current]
        return outcomes

    def _note_failures(self, outcomes: list[Outcome]) -> None:
        """Elsewhere a variant that did not build may stay: if it fails again, the application passes to the next."""
        any_failure = self._candidates.op.allows_every_variant
        for outcome in outcomes:
            if outcome.status in (Status.WRONG, Status.CRASHED) or (any_failure and outcome.has_failed):
                self._failed.add(outcome.variant.identity)

    def _place(self, variant: Variant) -> int:
        place = self._places.setdefault(variant.identity, len(self._variants))
        if place == len(self._variants):
            self._variants.append(variant)
        return place

    def _is_barred(self, variant: Variant) -> bool:
        candidates = self._candidates
        compiles_for_each_size = variant.tunable in candidates.exact and variant != candidates.first_default
        if compiles_for_each_size and not candidates.op.allows_every_variant:
            return True
        fault_id = variant.fault_id(candidates.fingerprints[variant.tunable])
        return variant.identity in self._failed or fault_id in self._faulty
