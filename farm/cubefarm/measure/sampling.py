"""How many samples to take, and what they say. Plain numbers in and out."""

import math
import random
from collections.abc import Callable, Sequence
from operator import truediv
from statistics import median, quantiles
from typing import NamedTuple

import numpy as np

# A variant is out after this many samples if the best of them is this many times the leader's time.
_OUT_AFTER = {1: 1.6, 2: 1.2}
_TRIAL_SAMPLES, _MAX_TRIAL_SAMPLES, _TRIAL_SECONDS = 3, 9, 2e-3
_STILL_FALLING = 0.95
_AGREEMENT = 1.04  # two runs this close need no third

SLOW_RUN = 0.03  # noise is a small part of a run this long, so one sample will do for the search

TIE = 0.015
_MIN_ROUNDS, _MAX_ROUNDS = 5, 200
FINAL_SECONDS, _SLOW_FINAL_SECONDS, _TIMES_LONGER_IF_NOISY = 0.04, 1.5, 4
_RESOLUTION, _NOISY_ABOVE = 0.005, 0.012  # standard errors
_NEGLIGIBLE_SECONDS = 10e-9
_JUDGED_EACH_ROUND, _ROUNDS_A_JUDGEMENT = 8, 4  # judging costs more than a round of short runs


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
    """`sample` takes the time expected, and returns the time measured. `expected` is that of a first run."""
    samples = [sample(expected)]
    while len(samples) < _MAX_TRIAL_SAMPLES:
        if sum(samples) > (_TRIAL_SECONDS if len(samples) >= _TRIAL_SAMPLES else SLOW_RUN):
            break
        quicker, slower = sorted([expected, *samples][-2:])
        if quicker > _TRIAL_SECONDS / 2 and slower < _AGREEMENT * quicker:
            break
        # After a compile, the caches take a few short runs to hold the inputs again.
        warming = sum(samples) < _TRIAL_SECONDS and (len(samples) == 1 or samples[-1] < _STILL_FALLING * samples[-2])
        if is_clear_loser(samples, best) and not warming:
            return Timing(min(samples), Timing.of(samples).spread)
        samples.append(sample(min(samples)))
    return Timing.of(samples[-1 - len(samples) // 2 :] if len(samples) > _TRIAL_SAMPLES else samples)


def final(
    samplers: Sequence[Callable[[float], float]], incumbent: int | None, expected: float, allowed: float = FINAL_SECONDS
) -> list[tuple[int, Timing]]:
    """Ranks the finalists, best first. They take turns and are compared round by round, so drift hits all alike."""
    samples: list[list[float]] = [[] for _ in samplers]
    racing = list(range(len(samplers)))
    spent = 0.0
    shuffled = random.Random(0).sample
    for played in range(1, _MAX_ROUNDS + 1):
        for index in shuffled(racing, len(racing)):
            samples[index].append(seconds := samplers[index](min(samples[index], default=expected)))
            spent += max(2 * seconds, 1e-4) if seconds < 1e-3 else seconds  # a short one is warmed up, and repeated
        if played > _JUDGED_EACH_ROUND and played % _ROUNDS_A_JUDGEMENT and spent < allowed:
            continue
        gaps, error = _standings([samples[index] for index in racing])
        standings = sorted(zip(gaps, racing, strict=True))
        is_slow = played >= 2 and spent > _SLOW_FINAL_SECONDS
        hopeless = _OUT_AFTER[2] if played > 2 else _OUT_AFTER[1] * 2 / played
        racing = []
        for gap, index in standings:
            has_come_near = min(map(truediv, samples[index], samples[standings[0][1]])) < hopeless
            allowed_gap = 3 * error + (TIE if index == incumbent else 0)
            is_too_early = played < 3 and not is_slow
            if has_come_near and (is_too_early or gap <= allowed_gap):
                racing.append(index)
        enough = is_slow or played >= (3 if len(racing) == 1 else _MIN_ROUNDS)
        patience = allowed * (_TIMES_LONGER_IF_NOISY if error > _NOISY_ABOVE else 1)
        is_resolved = error < max(_RESOLUTION, _NEGLIGIBLE_SECONDS / expected)
        if enough and (len(racing) == 1 or is_resolved or spent > patience):
            break
    tied = [index for gap, index in standings if index == incumbent and gap <= TIE]
    winner = (tied or racing)[0]
    timings = [_beside(own, samples[winner]) for own in samples]
    return sorted(enumerate(timings), key=lambda place: (place[0] != winner, place[1]))


def _standings(samples: Sequence[Sequence[float]]) -> tuple[list[float], float]:
    """How far each is behind the leader, as a logarithm, and the standard error of such a gap."""
    logs = np.log(samples)
    logs -= np.median(logs, axis=0) if len(logs) > 2 else logs.mean(axis=0)  # what a round did to all of them
    places = np.median(logs, axis=1)
    rounds = logs.shape[1]
    deviation = max(1.48 * 2 * float(np.quantile(abs(logs - places[:, None]), 0.6)), 0.04 / rounds)
    return (places - places.min()).tolist(), deviation / math.sqrt(rounds)


def _beside(ours: Sequence[float], winners: Sequence[float]) -> Timing:
    """One that left early is timed through the winner, whose later rounds it did not see."""
    return Timing(median(winners) * median(map(truediv, ours, winners)), Timing.of(ours).spread)
