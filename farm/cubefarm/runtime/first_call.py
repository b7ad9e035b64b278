"""What a call does the first time that its signature is seen."""

from functools import partial
from typing import Any

from cubefarm.declare.declaration import Declaration
from cubefarm.errors import CacheMiss
from cubefarm.runtime import state
from cubefarm.runtime.candidate import Candidate, Choice, Source
from cubefarm.runtime.dispatch import Dispatch, guard_of, nth_candidate
from cubefarm.runtime.explanation import why_missed
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.recorder import CannotRecord
from cubefarm.runtime.resolvers import Query, resolve
from cubefarm.runtime.state import LoadedCache, ServedSet
from cubefarm.runtime.usage import Counter
from cubejit import MissingToolchain

MAX_DISPATCHES = 4096  # of one set; past it they are all found again
_BY_KEY = object()  # marks a signature with objects, which only the set's key can tell apart
_MOST_REFUSALS = 8


def new_dispatch(op: ServedSet, signature: tuple, args: tuple, kwargs: dict[str, Any]) -> Dispatch:
    state.loaded()
    table, loaded = op.dispatches, state.loaded()  # in this order, a racing `load` leaves no old dispatch behind
    if (signature, _BY_KEY) in table:
        key = _key(op, loaded, *op.binding.canonical(args, kwargs))
        if dispatch := table.get((signature, _BY_KEY, key)):
            return dispatch
    query = _query(op, loaded, args, kwargs)
    candidates = _resolved(query)
    live, misses = query.live, _Misses(query)
    is_lasting = not (live.call.objects and any(tunable.plans for tunable in op.tunables.values()))
    if candidates and candidates[0].source.is_tuned:
        counter = loaded.usage[op.name].hits
    elif live.obstacle and op.unwraps:  # its default calls the set again, and that call counts
        counter = Counter()
    else:
        counter = misses.counter(predicted=bool(candidates))
        if not live.obstacle:
            misses.record(args, kwargs)
        if loaded.on_miss == "error":
            counter.calls += 1
            raise CacheMiss(f"no tuned choice for {live}: {why_missed(query)}")
        if loaded.on_miss == "tune" and not live.obstacle:
            from cubefarm.runtime.tune_on_miss import tune_on_miss

            if tune_on_miss(query, args, kwargs):  # the next call may get another answer
                candidates, is_lasting = resolve(query), False
    dispatch = Dispatch(op, live, candidates, counter, misses)
    if is_lasting:
        if len(table) >= MAX_DISPATCHES:
            table.clear()
        if live.call.objects and live.key is not None:
            table[signature, _BY_KEY] = table[signature, _BY_KEY, live.key] = dispatch
        else:
            table[signature] = dispatch
    return dispatch


def choice_for(op: Declaration, args: tuple, kwargs: dict[str, Any]) -> Choice:
    first = _first_allowed(_query(op, state.loaded(), args, kwargs), args, kwargs, [])
    name, config = first.variant
    choice = Choice(name, op.tunables[name].real_config(config), first.source.is_tuned)
    choice.source = first.source.value
    return choice


def explanation_for(op: Declaration, args: tuple, kwargs: dict[str, Any]) -> str:
    query = _query(op, state.loaded(), args, kwargs, needs_key=True)
    refusals: list[str] = []
    first = _first_allowed(query, args, kwargs, refusals)
    origin = {
        Source.OVERRIDE: "by `cf.override`",
        Source.CALL: "which was tuned on this call",
        Source.KEY: f"which was tuned on another call with its key, {query.live.key}",
        Source.PREDICTED: "which is predicted to be the fastest",
        Source.DEFAULT: "the default",
    }[first.source]
    reasons = refusals or ([] if first.source.is_tuned else [f"It has no tuned choice: {why_missed(query)}"])
    return ". ".join([f"{query.live} runs {first.variant}, {origin}", *reasons]) + "."


def _first_allowed(query: Query, args: tuple, kwargs: dict[str, Any], refusals: list[str]) -> Candidate:
    for candidate in _resolved(query):
        guard = guard_of(candidate, query.live, args, kwargs)
        if not (reason := guard and guard(args, kwargs)):
            return candidate
        refusals.append(f"{candidate.variant} may not serve it: {reason}")
    default = nth_candidate(query.op, query.live, [], 0)
    assert default
    return default


def _query(op: Declaration, loaded: LoadedCache, args: tuple, kwargs: dict[str, Any], needs_key: bool = False) -> Query:
    live = LiveCall.of(op, args, kwargs)
    if not live.obstacle and (
        needs_key or op.name in loaded.cache.sets or loaded.on_miss != "default" or loaded.recorder()
    ):
        live.key = _key(op, loaded, *(live.respell(args, kwargs) if live.respell else (args, kwargs)))
    return Query(op, live, loaded)


def _key(op: Declaration, loaded: LoadedCache, args: tuple, kwargs: dict[str, Any]) -> str | None:
    try:
        return op.key_text(args, kwargs)
    except Exception as error:  # if the call is at fault, its tunable will say so better
        cause = error if isinstance(error, TypeError) else type(error).__name__  # others' texts vary with the call
        loaded.warn(f"the key of {op.name} failed, so no other call's choice serves: {cause}")
        return None


def _resolved(query: Query) -> list[Candidate]:
    candidates = resolve(query)
    if query.problems and not any(candidate.source.is_tuned for candidate in candidates):
        query.loaded.warn(f"{query.op.name} runs untuned: {query.problems[0]}. Sweep again.")
    return candidates


class _Misses:
    """Counts, records and reports one signature's calls that end up untuned."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._counters: dict[str, Counter] = {}  # by the reason of a refusal

    def counter(self, predicted: bool) -> Counter:
        query = self._query
        name = f"{query.live.call} {query.live.obstacle}"
        usage = query.loaded.usage[query.op.name]
        return usage.misses_for(name, lambda: f"{query.live}: {why_missed(query)}", predicted)

    def record(self, args: tuple, kwargs: dict[str, Any]) -> None:
        query = self._query
        if recorder := query.loaded.recorder():
            try:
                recorder.record(query.op, query.live, args, kwargs)
            except CannotRecord as error:
                query.loaded.warn(f"a call of {query.op.name} cannot be recorded: {error}")

    def fell_to_untuned(self, reason: str, args: tuple, kwargs: dict[str, Any]) -> None:
        usage = self._query.loaded.usage[self._query.op.name]
        if not (counter := self._counters.get(reason)):
            text = f"{self._query.live}: it passed over {reason}"
            counter = usage.misses_for(text, partial(str, text))
            if len(self._counters) < _MOST_REFUSALS:
                self._counters[reason] = counter
                self.record(args, kwargs)
        usage.hits.calls -= 1
        counter.calls += 1

    def failed(self, candidate: Candidate, error: Exception) -> None:
        op, loaded = self._query.op, self._query.loaded
        if not isinstance(error, MissingToolchain):  # that is quick to find out, and other sizes may have binaries
            loaded.broken.add((op.name, candidate.variant.identity, candidate.source is Source.CALL))
        elif candidate.source is Source.PREDICTED:  # it was not shipped for these sizes, as is to be expected
            return
        loaded.warn(
            f"{op.name} passes over its choice {candidate.variant}, which failed here: {type(error).__name__}: {error}"
        )
