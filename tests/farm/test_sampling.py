"""The timing rules, on made-up clocks."""

import itertools
import os
import random
import subprocess
import sys
import time

import pytest

from cubefarm.backends.cpu.neighbours import NeighbourWatch
from cubefarm.backends.cuda.clock import Reading, Retaker
from cubefarm.measure import sampling


class Clock:
    def __init__(self, seconds, noise=0.0, drift=lambda: 1.0, seed=0):
        self.seconds, self.noise, self.drift, self.rng, self.samples = seconds, noise, drift, random.Random(seed), 0

    def __call__(self, expected):
        self.samples += 1
        spike = 3 if self.noise and self.rng.random() < 0.05 else 1
        return self.seconds * self.drift() * spike * (1 + abs(self.rng.gauss(0, self.noise)))


def test_a_clear_loser_stops_after_one_sample():
    loser, contender = Clock(1.8e-3), Clock(0.9e-3)
    assert sampling.trial(loser, 1.8e-3, best=0.85e-3).seconds == 1.8e-3
    sampling.trial(contender, 0.9e-3, best=0.85e-3)
    assert (loser.samples, contender.samples) == (1, 3)


@pytest.mark.parametrize(("first_run", "samples"), [(5.1e-3, 1), (8e-3, 2)])
def test_a_trial_of_long_runs_ends_when_two_agree(first_run, samples):
    clock = Clock(5e-3)
    assert sampling.trial(clock, first_run, best=5e-3).seconds == 5e-3
    assert clock.samples == samples


def test_one_lucky_sample_does_not_make_a_leader():
    lucky = itertools.chain([1e-4], itertools.repeat(2e-3))
    assert sampling.trial(lambda expected: next(lucky), 1e-3, best=1e-3).seconds == 2e-3


def test_the_final_finds_the_best_through_noise_and_a_warming_device():
    wins = 0
    for seed in range(100):
        ticks = itertools.count()

        def drift(ticks=ticks):
            return 1 + 0.3 / (1 + next(ticks) / 20)

        clocks = [Clock(1e-3 * factor, 0.05, drift, 10 * seed + n) for n, factor in enumerate([1.04, 1.1, 1.0, 1.05])]
        wins += sampling.final(clocks, None, 1e-3)[0][0] == 2
    assert wins >= 97


def test_a_tie_goes_to_the_present_choice_and_a_loss_does_not():
    assert sampling.final([Clock(1e-3), Clock(1.01e-3)], 1, 1e-3)[0][0] == 1
    assert sampling.final([Clock(1e-3), Clock(1.03e-3)], 1, 1e-3)[0][0] == 0


def test_the_final_drops_a_hopeless_default_at_once_and_reports_spread():
    default = Clock(1e-2)
    (first, timing), (second, _) = sampling.final([default, Clock(1e-3, noise=0.1)], 0, 1e-3)
    assert (first, second, default.samples) == (1, 0, 1)
    assert timing.spread > 0


def retaker_of(*readings):
    holds, left = [], iter(readings)
    return Retaker(lambda hold: holds.append(hold) or next(left), pause=lambda seconds: None), holds


def test_throttled_and_shared_gpu_samples_are_retaken():
    good = Reading(1e-4, 1e-5, 1.9, 0)
    retaker, _ = retaker_of(good, Reading(2e-4, 1e-5, 1.0, 0), Reading(3e-3, 1e-5, 1.9, 2e-3), good)
    assert [retaker.sample(), retaker.sample()] == [1e-4, 1e-4]


def test_a_gpu_that_stays_slow_is_timed_as_it_is():
    slow = Reading(2e-4, 1e-5, 1.0, 0)
    retaker, holds = retaker_of(Reading(1e-4, 1e-5, 1.9, 0), *[slow] * 6)
    assert [retaker.sample() for _ in range(3)] == [1e-4, 2e-4, 2e-4]
    assert len(holds) == 7


def test_the_stream_is_held_until_a_slow_launch_is_queued():
    retaker, holds = retaker_of(Reading(3e-4, 4e-4, 1.9, 0), Reading(5e-6, 4e-4, 1.9, 0))
    assert retaker.sample() == 5e-6
    assert holds[1] > 4e-4


def test_a_variant_that_synchronises_is_not_retaken_for_ever():
    holds = []
    retaker = Retaker(lambda hold: holds.append(hold) or Reading(1e-4, hold + 1e-4, 1.9, 0))
    assert [retaker.sample() for _ in range(20)] == [1e-4] * 20
    assert len(holds) <= 40
    assert max(holds) <= 5e-4


def test_a_busy_neighbour_is_seen():
    spin = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as busy:
        cores = os.sched_getaffinity(0)
        try:
            for pid in (0, busy.pid):
                os.sched_setaffinity(pid, [min(cores)])
            busy.stdout.readline()
            watch, end = NeighbourWatch(), time.monotonic() + 0.2
            while time.monotonic() < end:
                pass
            assert watch.saw_one()
        finally:
            busy.kill()
            os.sched_setaffinity(0, cores)
