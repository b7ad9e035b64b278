"""From the time ratios of pairs of processes to a verdict."""

import math
from collections.abc import Sequence
from enum import StrEnum
from statistics import NormalDist, fmean, stdev

_LOOKS = 10  # the data are judged again as they grow, and each look is another chance of a false alarm
_RISK_OF_A_MISS = 0.005
_TRIMMED = 0.2
_LEAST_DEVIATION = 0.004


class Result(StrEnum):
    """Of checking one entry, worst first."""

    WRONG = "wrong"
    STALE = "stale"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    OK = "ok"
    FASTER = "faster"


def verdict(logs: Sequence[float], threshold: float, risk: float) -> tuple[Result, tuple[float, float, float]]:
    """`logs` are logarithms of our time over the base's. Returns the change too, with its bounds, as fractions."""
    middle, error, freedom = _trimmed_mean(logs)
    low = middle - error * _student(risk / _LOOKS, freedom)
    high = middle + error * _student(_RISK_OF_A_MISS, freedom)
    limit = math.log1p(threshold)
    if low > limit:
        result = Result.SLOWER
    elif high > limit:
        result = Result.INCONCLUSIVE
    else:
        result = Result.FASTER if high < -limit else Result.OK
    return result, (math.expm1(middle), math.expm1(low), math.expm1(high))


def _trimmed_mean(values: Sequence[float]) -> tuple[float, float, int]:
    """With its standard error and degrees of freedom, after Tukey and McLaughlin. An unlucky process cannot sway it."""
    cut = int(_TRIMMED * len(values)) if len(values) >= 8 else 0
    kept = sorted(values)[cut : len(values) - cut]
    deviation = max(stdev([kept[0]] * cut + kept + [kept[-1]] * cut), _LEAST_DEVIATION)
    return fmean(kept), deviation * math.sqrt(len(values)) / len(kept), len(kept) - 1


def _student(tail: float, freedom: int) -> float:
    """The quantile of Student's t, by Wallace's approximation: within 2% from 4 degrees of freedom."""
    z = NormalDist().inv_cdf(1 - tail) * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(z * z / freedom))
