"""Outcomes as the models take them."""

import math
from collections.abc import Iterable

import numpy as np

from cubefarm.space import Config

History = Iterable[tuple[Config, float | None]]


def as_time(seconds: float | None) -> float:
    """A failure sorts last."""
    return math.inf if seconds is None or math.isnan(seconds) else seconds


def scores(times: np.ndarray) -> np.ndarray:
    """Standardised ranks, higher for faster. Unlike times, they give a cliff no undue weight.

    All failures share the rank after the slowest success, so that many of them do not squeeze the successes together.
    """
    if not len(times):
        return times
    successes = np.sort(times[times < math.inf])
    ranks = np.searchsorted(successes, times, "left") + np.searchsorted(successes, times, "right")
    return (ranks.mean() - ranks) / (ranks.std() or 1)


def representatives(times: np.ndarray, count: int) -> np.ndarray:
    """The places of at most `count` times, fastest first: half are the very fastest, half spread over the rest."""
    order = np.argsort(times, kind="stable")
    if len(order) <= count:
        return order
    half = count // 2
    return np.concatenate([order[:half], order[np.linspace(half, len(order) - 1, count - half).astype(int)]])
