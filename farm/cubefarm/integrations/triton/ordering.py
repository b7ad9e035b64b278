"""The order in which a launch tries the configs that its kernel offers."""

import math
from collections.abc import Iterator
from contextlib import suppress

import triton

from cubefarm.declare.tunable import Variant
from cubefarm.integrations.triton.kernel_set import KernelSet, variant_of
from cubefarm.runtime.resolvers import Query
from cubefarm.store.cache import CorruptCache
from cubefarm.store.entries import Entry

_OTHER_VALUE = 4.0  # a flag that differs counts as much as a size that is 16 times another


def in_order(
    offered: dict[str, triton.Config], tuned: list[Variant], query: Query, swept: list[Entry]
) -> Iterator[str]:
    """The call's choices; the predicted configs; those most like the best; last, those that failed in a sweep.

    It yields their identities. The first nearly always launches, so the rest are worked out only on demand.
    """
    left = dict(offered)
    for variant in tuned:
        if left.pop(variant.identity, None) is not None:
            yield variant.identity
    if not swept:
        yield from left
        return
    predicted = _predicted(query)
    assert isinstance(query.op, KernelSet)
    if predicted and predicted[0].identity in query.op.declared:  # else a pruner made it, to fit another call
        for variant in predicted:
            if left.pop(variant.identity, None) is not None:
                yield variant.identity
    best = predicted[0] if predicted else swept[0].choices[0].variant
    faulty, fingerprint = {fault for entry in swept for fault in entry.faulty}, swept[0].choices[0].fingerprint

    def rank(identity: str) -> tuple[bool, float]:
        variant = variant_of(offered[identity])
        return variant.fault_id(fingerprint) in faulty, _unlikeness(variant, best)

    yield from sorted(left, key=rank)


def _predicted(query: Query) -> list[Variant]:
    with suppress(CorruptCache):
        if predictor := query.loaded.predictor(query.op):
            return predictor.ranked_variants(query.op, query.live)
    return []


def _unlikeness(one: Variant, other: Variant) -> float:
    total = 0.0
    for name in one.config.keys() | other.config.keys():
        ours, theirs = one.config.get(name), other.config.get(name)
        if type(ours) is type(theirs) is int and min(ours, theirs) > 0:
            total += abs(math.log2(ours / theirs))
        elif ours != theirs:
            total += _OTHER_VALUE
    return total
