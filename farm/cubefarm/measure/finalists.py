"""Which variants go to a call's final."""

import math
from collections.abc import Iterable, Mapping

from cubefarm.declare.tunable import Variant
from cubefarm.store.outcomes import Outcome, Status

_MARGIN = 1.4  # over the best time
_FEWEST, _MOST = 3, 12
_ROUND_SECONDS = 0.01


def seconds_of(outcome: Outcome) -> float:
    return outcome.seconds or math.inf


def fastest(outcomes: Iterable[Outcome]) -> Outcome | None:
    return min((outcome for outcome in outcomes if outcome.seconds), key=seconds_of, default=None)


def default_outcome(defaults: Iterable[Variant], outcomes: Mapping[str, Outcome]) -> Outcome | None:
    """That of the first default variant that accepts the call, else of the last. None until it is known."""
    outcome = None
    for variant in defaults:
        if not (outcome := outcomes.get(variant.identity)) or outcome.status != Status.UNSUPPORTED:
            break
    return outcome


def pick_finalists(
    outcomes: Iterable[Outcome], entitled: Iterable[Outcome | None]
) -> tuple[tuple[Outcome, ...], tuple[Outcome, ...]]:
    """The finalists and the reserves, fastest first. The `entitled`, such as the default, are finalists in any case."""
    ranking = sorted((outcome for outcome in outcomes if outcome.seconds and not outcome.is_estimate), key=seconds_of)
    best = seconds_of(ranking[0])
    places = min(max(int(_ROUND_SECONDS / best), _FEWEST), _MOST)
    finalists = [outcome for outcome in ranking[:places] if seconds_of(outcome) <= _MARGIN * best]
    for outcome in entitled:
        if outcome in ranking and outcome not in finalists:
            finalists.append(outcome)
    leaders = {outcome.tunable: outcome for outcome in reversed(ranking)}
    spare = sorted([*ranking[: places + 2], *leaders.values()], key=seconds_of)
    reserves = {outcome.variant.identity: outcome for outcome in spare if outcome not in finalists}
    return tuple(finalists), tuple(reserves.values())
