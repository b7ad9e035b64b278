"""How many samples to take, and what they say. Plain numbers in and out."""

import math
from collections.abc import Callable, Sequence
from statistics import median, quantiles
from typing import NamedTuple

# A variant is out after this many samples if the best of them is this many times the leader's time.
_OUT_AFTER = {1: 1.6, 2: 1.2}
_TRIAL_SAMPLES, _MAX_TRIAL_SAMPLES, _TRIAL_SECONDS = 3, 9, 2e-3

SLOW_RUN = 0.03  # noise is a small part of a run this long, so one sample will do for the search

TIE = 0.015
_MIN_ROUNDS, _MAX_ROUNDS = 5, 200
_FINAL_SECONDS, _SLOW_FINAL_SECONDS = 0.15, 3.0
_RESOLUTION = 0.004


class Timing(NamedTuple):
    seconds: float
    spread: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, middle, high = quantiles(samples, method="inclusive") if len(samples) > 1 else [samples[0]] * 3
        return cls(middle, (high - low) / middle)


def is_clear_loser(samples: Sequence[float], best: float | None) -> bool:
    return best is not None and min(samples) > best * _OUT_AFTER.get(len(samples), _OUT_AFTER[2])


def trial(sample: Callable[[float], float], expected: float, best: float | None) -> Timing:
    """`sample` takes the time expected, and returns the time measured."""
    samples = [sample(expected)]
    while len(samples) < _MAX_TRIAL_SAMPLES:
        if sum(samples) > (_TRIAL_SECONDS if len(samples) >= _TRIAL_SAMPLES else SLOW_RUN):
            break
        if is_clear_loser(samples, best) and (sum(samples) > _TRIAL_SECONDS / 10 or len(samples) > 1):
            return Timing(min(samples), Timing.of(samples).spread)
        samples.append(sample(min(samples)))
    return Timing.of(samples)


def final(
    samplers: Sequence[Callable[[float], float]], incumbent: int | None, expected: float
) -> list[tuple[int, Timing]]:
    """Ranks the finalists, best first. They take turns, so that drift and noise hit all alike."""
    samples: list[list[float]] = [[] for _ in samplers]
    out: list[int] = []
    racing, spent = list(range(len(samplers))), 0.0
    for played in range(1, _MAX_ROUNDS + 1):
        turn = played % len(racing)
        for index in racing[turn:] + racing[:turn]:
            samples[index].append(samplers[index](min(samples[index], default=expected)))
            spent += max(2 * samples[index][-1], 1e-4) if samples[index][-1] < 1e-3 else samples[index][-1]
        leader = min(racing, key=lambda index: median(samples[index]))
        gaps = {index: _gap(samples[index], samples[leader]) for index in racing}
        racing.sort(key=lambda index: gaps[index][0])
        for index in racing[:0:-1]:
            gap, error = gaps[index]
            margin = TIE if index == incumbent else 0
            hopeless = is_clear_loser(samples[index], median(samples[leader]) * (2 if played == 1 else 1))
            if hopeless or (played >= 3 and gap > margin + 3 * error):
                racing.remove(index)
                out.insert(0, index)
        resolved = all(gaps[index][1] < _RESOLUTION for index in racing if index != leader)
        enough = played >= _MIN_ROUNDS or (played >= 3 and (len(racing) == 1 or spent > _SLOW_FINAL_SECONDS))
        if enough and (resolved or spent > _FINAL_SECONDS):
            break
    if incumbent in racing and gaps[incumbent][0] - gaps[racing[0]][0] <= TIE:
        racing.insert(0, racing.pop(racing.index(incumbent)))
    timings = list(map(Timing.of, samples))
    return [(index, timings[index]) for index in racing + sorted(out, key=timings.__getitem__)]


def _gap(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """How much slower, round by round, and the standard error of that."""
    logs = [math.log(a / b) for a, b in zip(ours, theirs, strict=True)]
    middle = median(logs)
    deviation = max(1.48 * median(abs(log - middle) for log in logs), 0.04 / len(logs))
    return middle, 1.25 * deviation / math.sqrt(len(logs))
