"""The look-up: an ordered list of resolvers, each of which may offer variants for a call. The defaults come last."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cubefarm.declare.declaration import Declaration
from cubefarm.runtime import state
from cubefarm.runtime.candidate import Candidate, Source
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.prediction import NoPrediction
from cubefarm.runtime.state import LoadedCache
from cubefarm.store.cache import CorruptCache


@dataclass
class Query:
    op: Declaration
    live: LiveCall
    loaded: LoadedCache
    problems: list[str] = field(default_factory=list)  # why entries for the call or its key do not apply
    is_served: bool = False  # by an earlier resolver
    unpredicted: str | None = None  # why nothing was predicted for it


def by_override(query: Query) -> list[Candidate]:
    variant = state.overrides.get((query.op.name, query.live.call.arguments)) if state.overrides else None
    return [Candidate(variant, Source.OVERRIDE)] if variant else []


def by_call(query: Query) -> list[Candidate]:
    return [found for index in query.loaded.indexes(query.op) for found in index.for_call(query.live, query.problems)]


def by_key(query: Query) -> list[Candidate]:
    return [found for index in query.loaded.indexes(query.op) for found in index.for_key(query.live, query.problems)]


def by_prediction(query: Query) -> list[Candidate]:
    if query.is_served or not query.op.any_shape or not (predictor := query.loaded.predictor(query.op)):
        return []
    try:
        return predictor.candidates(query.op, query.live)
    except NoPrediction as reason:
        query.unpredicted = str(reason)
        return []


RESOLVERS: list[Callable[[Query], list[Candidate]]] = [by_override, by_call, by_key, by_prediction]


def resolve(query: Query) -> list[Candidate]:
    """What the call tries before the set's defaults, in order."""
    if query.live.obstacle:
        return []
    found: list[Candidate] = []
    for resolver in RESOLVERS:
        query.is_served = bool(found)
        try:
            offered = resolver(query)
        except CorruptCache as error:
            query.problems.append(str(error))
            break
        earlier = set(map(_terms, found)) if offered else set()
        fresh = [candidate for candidate in offered if _terms(candidate) not in earlier] if earlier else offered
        found += [candidate for candidate in fresh if not _is_broken(candidate, query)]
    if found and (found[0].alignments or found[0].written):  # a call that fails these conditions must count as a miss
        found = [each for each in found if not query.op.is_default(each.variant, query.live.backend.kind)]
    return found


def _terms(candidate: Candidate) -> tuple:
    return candidate.variant.identity, candidate.alignments, candidate.aliases


def _is_broken(candidate: Candidate, query: Query) -> bool:
    """A variant that failed on a size that was not swept may still have the binary for one that was."""
    if not (broken := query.loaded.broken):
        return False
    name = query.op.name, candidate.variant.identity
    return (*name, True) in broken or (candidate.source is not Source.CALL and (*name, False) in broken)
