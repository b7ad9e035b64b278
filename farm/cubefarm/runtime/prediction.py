"""Orders a set's variants for a call that was not swept, by the cache's models."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Variant
from cubefarm.predict.model import FAR_OUTSIDE, SHORTLIST, Ranker, Ranking
from cubefarm.predict.timings import Shape
from cubefarm.runtime.candidate import Candidate, Source
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.lookup import SetIndex, staleness, threads_suit
from cubefarm.store.cache import Cache, decoding
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.models import StoredModel


class NoPrediction(Exception):
    """Says why, as a clause."""


class _Unpacked:
    """A model that suits a device of this process, with the entries that do."""

    def __init__(self, stored: StoredModel, here: Device, entries: list[Entry]) -> None:
        self.stored, self.here, self.entries = stored, here, entries
        self.variants = [Variant(*variant) for variant in stored.model.variants] if stored.model else []
        self.offers: dict[str, _Offers] = {}  # by form
        self._ranker: Ranker | None = None

    def rank(self, shape: Shape) -> Ranking:
        assert self.stored.model
        with decoding("the loaded cache"):
            self._ranker = self._ranker or Ranker(self.stored.model)
            return self._ranker.rank(shape)


class _Offers(NamedTuple):
    """What a model's variants are to calls of one form, by their places."""

    candidates: dict[int, Candidate]
    stale: set[int]
    default: int  # -1 if it is not among them


class Predictor:
    """One set's models. All is decoded when the first call needs it, so a process with no misses pays nothing."""

    def __init__(self, cache: Cache, index: SetIndex) -> None:
        self._cache, self._index = cache, index
        self._models: dict[tuple[str, int | None], list[_Unpacked]] = {}  # by the call's place
        self._faulty: set[int] = set()

    def candidates(self, op: Declaration, live: LiveCall) -> list[Candidate]:
        """The verified choices that should beat the default on this call, fastest first. Raises NoPrediction."""
        call = live.call
        reason = "the cache has no model for such arguments on this device"
        for unpacked in self._models_for(op, live):
            if call.form not in unpacked.stored.forms or call.objects:
                continue
            if not unpacked.stored.model:
                raise NoPrediction("its sweep did not show that a model beats the default")
            ranking = unpacked.rank(Shape.of(call.form, call.numbers))
            if ranking.is_far:
                reason = f"one of its sizes is over {2**FAR_OUTSIDE:.0f} times outside those that were swept"
                continue
            if call.form not in unpacked.offers:
                unpacked.offers[call.form] = self._offers(op, live, unpacked)
            return _worth_trying(ranking, unpacked.offers[call.form])
        raise NoPrediction(reason)

    def ranked_variants(self, op: Declaration, live: LiveCall) -> list[Variant]:
        """For a set that allows every variant on any call: all that were timed and never failed, fastest first."""
        shape = Shape.of(live.call.form, live.call.numbers)
        models = [each for each in self._models_for(op, live) if each.variants and _is_current(op, each.stored)]
        if not models:
            return []
        comparable = [each for each in models if each.stored.size_count == len(shape.sizes)]
        best = min(comparable or models, key=lambda each: live.call.form not in each.stored.forms)
        variants = best.variants  # those that were most often near the top come first
        if comparable:
            variants = [variants[place] for place in best.rank(shape).order]
        if not self._faulty:
            return variants
        return [each for each in variants if each.fault_id(best.stored.fingerprints[each.tunable]) not in self._faulty]

    def _models_for(self, op: Declaration, live: LiveCall) -> list[_Unpacked]:
        place = live.backend.kind, live.ordinal
        if place not in self._models:
            self._models[place] = list(self._unpack(op, live))
        return self._models[place]

    def _unpack(self, op: Declaration, live: LiveCall) -> Iterator[_Unpacked]:
        """Those of the likest device first; then those of today's code, and the latest."""
        if not (models := self._cache.models_of(op.name)):
            return
        models.sort(key=lambda stored: (not _is_current(op, stored), -stored.measured))
        self._faulty = {fault for row in self._index.rows for fault in row.entry().faulty}
        usable = self._index.usable(self._index.rows, live, [])
        for here, own in usable:
            entries = [entry for device, some in usable if device == here for entry in some]
            for stored in models:
                if stored.device == own[0].device and threads_suit(_with_threads_of(stored, own[0]), here):
                    yield _Unpacked(stored, here, entries)

    def _offers(self, op: Declaration, live: LiveCall, unpacked: _Unpacked) -> _Offers:
        evidence: dict[str, list[tuple[StoredChoice, Entry]]] = defaultdict(list)
        for entry in unpacked.entries:
            for choice in entry.choices:
                if choice.fingerprint == unpacked.stored.fingerprints.get(choice.tunable):
                    evidence[choice.variant.identity].append((choice, entry))
        if not (alike := [entry for entry in unpacked.entries if entry.form == live.call.form]):
            raise NoPrediction("the cache has no entry for such arguments on this device")
        conditions = _with_threads_of(unpacked.stored, _writes_of(alike))
        candidates, stale, default = {}, set(), -1
        for place, variant in enumerate(unpacked.variants):
            if not (verified := evidence[variant.identity]):
                continue
            choice = max((choice for choice, _ in verified), key=lambda choice: len(choice.binaries))
            if staleness(op, choice, conditions):
                stale.add(place)
            elif variant.fault_id(choice.fingerprint) not in self._faulty:
                self._index.offer_binaries(choice for choice, _ in verified)
                choice = choice._replace(alignments=_alignments([c for c, _ in verified], len(live.call.arrays())))
                aliases = max((entry.aliases for _, entry in verified if entry.form == live.call.form), default=())
                candidates[place] = Candidate.of(
                    choice, conditions._replace(aliases=aliases), Source.PREDICTED, unpacked.here
                )
                if op.is_default(variant, live.backend.kind):
                    default = place
        return _Offers(candidates, stale, default)


def _worth_trying(ranking: Ranking, offers: _Offers) -> list[Candidate]:
    """The default takes its turn among them. They end at a stale variant: the rest lost to what it was."""
    wanted = set(ranking.safe)
    if wanted or offers.default == ranking.order[0]:
        wanted.add(offers.default)
    found: list[Candidate] = []
    for place in ranking.order:
        if place in wanted and place in offers.stale:
            if not found:
                raise NoPrediction("the code of the variant that its model favours has changed since the sweep")
            break
        if place in wanted and place in offers.candidates:
            found.append(offers.candidates[place])
    if len(found) > 1 and found[-1] is offers.candidates.get(offers.default):
        found.pop()  # it comes next anyway
    if not found:
        raise NoPrediction("no variant beat the default clearly enough on the swept calls near it")
    return found[:SHORTLIST]


def _is_current(op: Declaration, stored: StoredModel) -> bool:
    try:
        return all(name in op.tunables and op.fingerprint(name) == old for name, old in stored.fingerprints.items())
    except (OSError, SyntaxError, ValueError):
        return False


def _with_threads_of(stored: StoredModel, entry: Entry) -> Entry:
    return entry._replace(
        device=stored.device, uses_threads=stored.uses_threads, default_uses_threads=stored.default_uses_threads
    )


def _writes_of(entries: list[Entry]) -> Entry:
    """One of them, with every array that any of them writes or updates."""
    written = {place for entry in entries for place in entry.written}
    updated = {place for entry in entries for place in entry.updated}
    is_dense = all(entry.dense_results for entry in entries)
    return entries[0]._replace(written=tuple(sorted(written)), updated=tuple(sorted(updated)), dense_results=is_dense)


def _alignments(choices: list[StoredChoice], arrays: int) -> tuple[int, ...]:
    """The most that any call needed."""
    needs = [choice.alignments for choice in choices if choice.alignments]
    if all(len(need) == arrays for need in needs):
        return tuple(map(max, zip(*needs, strict=True)))
    return (max(map(max, needs)),) * arrays
