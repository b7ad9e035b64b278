"""What a launch of an attached kernel does: it is served from the cache, recorded, or left to Triton."""

import pickle
from collections.abc import Iterable
from typing import Any, NamedTuple

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import PTXASError

from cubefarm.backends import backend_named
from cubefarm.backends.arrays import arrays_in
from cubefarm.backends.arrays.describe import describe, place_of
from cubefarm.errors import CacheMiss
from cubefarm.integrations.triton import autotuners
from cubefarm.integrations.triton.autotuners import Launch
from cubefarm.integrations.triton.kernel_set import KernelSet
from cubefarm.integrations.triton.ordering import in_order
from cubefarm.integrations.triton.recording import KernelRecording
from cubefarm.runtime import state
from cubefarm.runtime.explanation import why_missed
from cubefarm.runtime.first_call import MAX_DISPATCHES
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.recorder import CannotRecord
from cubefarm.runtime.resolvers import Query, by_call, by_override
from cubefarm.runtime.usage import Counter
from cubefarm.store.cache import CorruptCache
from cubefarm.store.entries import Entry

_DOES_NOT_LAUNCH = (triton.OutOfResources, CompileTimeAssertionFailure, PTXASError)  # Triton's tuning skips these too


class _Dispatch(NamedTuple):
    launch: Launch
    counter: Counter


class AttachedKernel:
    """One autotuner's launches in an application."""

    def __init__(self, tuner: Autotuner) -> None:
        self.tuner, self.op = tuner, KernelSet(tuner)
        self._signature = self.op.parameters.signature
        self._recording = KernelRecording(self.op)
        self._entries: dict[tuple, tuple[list[Entry], list[str]]] = {}
        self._reset_keys: dict[tuple, object] = {}

    def serve(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        seen = self._signature(args, kwargs)
        dispatch: Any = self.op.dispatches.get(seen)
        if dispatch is None:
            return self._first_launch(seen, args, kwargs)
        dispatch.counter.calls += 1
        return dispatch.launch(args, kwargs)

    def _first_launch(self, seen: tuple, args: tuple, kwargs: dict[str, Any]) -> Any:
        state.loaded()
        table: dict = self.op.dispatches  # read before the cache, so that a racing `load` leaves nothing old behind
        query = self._query(args, kwargs)
        swept = self._swept(query)
        tuned = [each.variant for each in (*by_override(query), *(by_call(query) if swept else ()))]
        times_nothing = bool(tuned or swept)
        is_lasting = not kwargs.get("warmup")
        if not tuned:
            if query.problems and not swept:
                query.loaded.warn(f"{self.op.name} tunes itself: {query.problems[0]}. Sweep again.")
            if query.loaded.recorder():
                is_lasting, is_recorded = self._record(query, args, kwargs)
                times_nothing |= is_recorded and not query.loaded.cache.sets
            if query.loaded.on_miss == "error":
                self._counter(query, is_hit=False, is_predicted=False).calls += 1
                raise CacheMiss(f"no tuned choice for {query.live}: {why_missed(query)}")
        if times_nothing and (offered := self.op.offered(args, kwargs)):
            identities = in_order(offered, tuned, query, swept)
            result, identity, launch = self._first_that_launches(offered, identities, args, kwargs)
            is_hit = any(variant.identity == identity for variant in tuned)
        else:
            launch, is_hit = self._tune_itself, False
            result = launch(args, kwargs)
        dispatch = _Dispatch(launch, self._counter(query, is_hit, bool(swept)))
        dispatch.counter.calls += 1
        if is_lasting:
            if len(table) >= MAX_DISPATCHES:
                table.clear()
            table[seen] = dispatch
        return result

    def _query(self, args: tuple, kwargs: dict[str, Any]) -> Query:
        summary = self.op.summary(args, kwargs)
        kind, ordinal = place_of(arrays_in(summary))
        live = LiveCall(describe(self.op.name, (), summary), backend_named(kind), ordinal, None, None)
        return Query(self.op, live, state.loaded())

    def _swept(self, query: Query) -> list[Entry]:
        """The kernel's entries for this device and this code."""
        indexes = query.loaded.indexes(self.op)
        slot = (*indexes, query.live.backend.kind, query.live.ordinal)
        if (known := self._entries.get(slot)) is None:
            found, problems = [], list[str]()
            try:
                for index in indexes:
                    for _, entries in index.usable(index.rows, query.live, problems):
                        found += [entry for entry in entries if index.current(entry, entry.choices, problems)]
            except CorruptCache as error:
                found, problems = [], [str(error)]
            known = found, [] if found else problems[:1]
            self._entries = {slot: known}
        query.problems += known[1]
        return known[0]

    def _record(self, query: Query, args: tuple, kwargs: dict[str, Any]) -> tuple[bool, bool]:
        """Whether the matter is settled for such launches, and whether they are in the recording's care."""
        if kwargs.get("warmup"):
            return False, True
        try:
            return self._recording.record(query, args, kwargs), True
        except (CannotRecord, pickle.PicklingError) as error:
            query.loaded.warn(f"a launch of {self.op.name} cannot be recorded: {error}")
            return True, False

    def _first_that_launches(
        self, offered: dict[str, triton.Config], identities: Iterable[str], args: tuple, kwargs: dict[str, Any]
    ) -> tuple[Any, str, Launch]:
        refusals = []
        for identity in identities:
            if not kwargs.get("warmup") and autotuners.would_time(self.tuner, offered):
                self._reset_once(offered[identity], args, kwargs)
            launch = autotuners.launcher(self.tuner, offered[identity])
            try:
                return launch(args, kwargs), identity, launch
            except _DOES_NOT_LAUNCH as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _reset_once(self, config: triton.Config, args: tuple, kwargs: dict[str, Any]) -> None:
        """Triton zeroes when it has tuned, so once for each of its keys. Programs rely on both halves of that."""
        tuner, first = self.tuner, object()
        if tuner.reset_to_zero or tuner.user_defined_pre_hook:
            key = autotuners.tuning_key(tuner, args, kwargs)
            if key not in tuner.cache and self._reset_keys.setdefault(key, first) is first:
                autotuners.reset(tuner, config, args, kwargs)

    def _tune_itself(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        return autotuners.own_run(type(self.tuner))(self.tuner, *args, **kwargs)

    def _counter(self, query: Query, is_hit: bool, is_predicted: bool) -> Counter:
        usage = query.loaded.usage[self.op.name]
        if is_hit:
            return usage.hits
        return usage.misses_for(query.live.call.text, lambda: f"{query.live}: {why_missed(query)}", is_predicted)
