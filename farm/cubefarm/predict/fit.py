"""Makes a model from a sweep's timings, and says how well it chooses for calls that it has not seen."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean

import numpy as np

from cubefarm.predict.boosting import fit_forest
from cubefarm.predict.model import Model, Ranker, Regret
from cubefarm.predict.neighbours import LOSS_UNITS, UNTIMED
from cubefarm.predict.timings import NamedConfig, Timings

MAX_CALLS = 600
MAX_VARIANTS = 256
MAX_TRIALS = 16_000  # that the forest learns from: each call's fastest
MIN_FOREST_CALLS = 12
EVEN_SHARE_CALLS = 12  # with so many, the forest and the neighbours count alike
HELD_OUT, FOLDS = 48, 4
LEAST_GAIN = 0.005
STANDARD_ERRORS, ENOUGH_TO_TEST = 1.5, 8  # that the gain must have, given so many calls


def fit(calls: Sequence[Timings], variants: Sequence[NamedConfig], with_forest: bool = True) -> Model:
    """Learns from every time, but offers only the variants that are eligible on some call."""
    calls = _sample(calls)
    offered = _contenders(calls)
    losses = np.full((len(calls), len(offered) + 1), UNTIMED, "<u2")
    for row, call in zip(losses, calls, strict=True):
        best = min(call.seconds.values())
        for column, seconds in enumerate([*map(call.seconds.get, offered), call.default_seconds]):
            if seconds:
                row[column] = round(LOSS_UNITS * max(math.log(seconds / best), 0))
    forest = None
    if with_forest and len(calls) >= MIN_FOREST_CALLS and len(offered) > 1:
        forest = fit_forest([_fastest(call, MAX_TRIALS // len(calls)) for call in calls], variants, offered)
    share = len(calls) ** 2 / (len(calls) ** 2 + EVEN_SHARE_CALLS**2)
    shapes = tuple(call.shape for call in calls)
    return Model(tuple(variants[place] for place in offered), shapes, losses.tobytes(), forest, share)


def held_out_regret(calls: Sequence[Timings], variants: Sequence[NamedConfig]) -> Regret:
    """Fits again without some calls, and chooses for those among the variants that they timed. Needs two calls."""
    calls = _sample(calls)
    folds = len(calls) if len(calls) <= MIN_FOREST_CALLS else FOLDS
    ours: list[float] = []
    defaults: list[float] = []
    for fold in range(folds):
        rest = [call for place, call in enumerate(calls) if place % folds != fold]
        ranker, offered = Ranker(fit(rest, variants)), _contenders(rest)
        for call in calls[fold::folds]:
            best = min(call.seconds.values())
            default = call.default_seconds or max(call.seconds.values())
            chosen = (offered[place] for place in ranker.rank(call.shape, was_held_out=True).safe)
            ours.append(next((call.seconds[place] for place in chosen if place in call.seconds), default) / best)
            defaults.append(default / best)
        if len(ours) >= HELD_OUT:
            break
    gains = np.log(np.divide(defaults, ours))
    chance = STANDARD_ERRORS * gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) >= ENOUGH_TO_TEST else 0
    beats_default = bool(gains.mean() > max(LEAST_GAIN, chance))
    return Regret(geometric_mean(ours) - 1, geometric_mean(defaults) - 1, len(ours), beats_default)


def _sample(calls: Sequence[Timings]) -> list[Timings]:
    """In order of shape, so that the order of the sweep does not matter and folds take calls in turn."""
    ordered = sorted(calls, key=lambda call: call.shape)
    if len(ordered) > MAX_CALLS:
        ordered = sorted(random.Random(0).sample(ordered, MAX_CALLS), key=lambda call: call.shape)
    return ordered


def _contenders(calls: Sequence[Timings]) -> list[int]:
    """The eligible variants, those that most often came near the top first."""
    eligible = {place for call in calls for place in call.eligible}
    points: Counter[int] = Counter()
    for call in calls:
        ranked = sorted((seconds, place) for place, seconds in call.seconds.items() if place in eligible)
        for rank, (_, place) in enumerate(ranked, 1):
            points[place] += 10**6 // rank**3
    return [place for place, _ in points.most_common(MAX_VARIANTS)]


def _fastest(call: Timings, count: int) -> Timings:
    return call._replace(seconds=dict(sorted(call.seconds.items(), key=lambda item: item[::-1])[:count]))
