"""The search of one tunable within a call, with the account of its costs that says when to give up.

Patience is counted in fresh trials, those that compile and then run. So it suits a build of 0.1 s and one of 10 s,
and trials of binaries that exist, or refusals, use up only their share.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cubefarm.search.guided import Search
from cubefarm.search.trials import as_time
from cubefarm.space import Config

SMALL = 16  # a space up to this size is enumerated
OUTCLASSED_LAG, OUTCLASSED_AFTER = 1.3, 3  # but a warm one stops if it is this far behind after so many trials
GUIDED_START = 32  # trials of an enumeration that look for a leader, against which the rest lose quickly

PATIENCE = 1 / 80  # of a cold search, as a share of its space
MIN_PATIENCE = 9
MAX_PATIENCE = 100
# Each pair's second value is for devices whose trials are cheap enough to be given more patience.
WARM, WARM_IF_PATIENT = 0.12, 0.25  # the share of the patience that is left when related searches know the space
SURPRISE, SURPRISE_IF_PATIENT = 2.0, 0.7  # beating all their winners by this much, in log time, restores all of it
PROGRESS = 0.03  # a gain in log time that renews the patience
# Once a third of a space is timed, the model knows it well. If its best guess then loses clearly, so will the rest.
WELL_KNOWN, CLEAR_LAG, CLEAR_LOSS_WEIGHT = 1 / 3, 1.3, 3

FAIR_CHANCE = 8  # trials for a tunable that related searches hardly know, however far behind it is
LAST_CHANCE = 2  # the least patience to which lagging brings a tunable down
CATCH_UP = 0.1  # behind another tunable, a gain must also close this share of the gap
UNPROVEN_LAG = 2  # how far behind a tunable is taken to be while only others have worked
PERSISTENCE = 4  # times the patience while nothing has worked, since the call would get no choice
MAX_FAILURES = 128  # in a row, however cheap

# When its patience is spent, a lane near the lead still tries binaries that exist: a model can be far off for a call
# unlike its neighbours, and a wrong belief is never corrected by the trials that it suggests.
GLEANING = 0.35  # fresh trials' worth of time
MAX_GLEANED = 48
GLEANING_LAG = 1.3

MIN_SHARE = 1 / 8  # of a fresh trial, for a success
MIN_FAILURE_SHARE = 1 / 64
MIN_FRESH_SECONDS = 0.02  # quicker trials count as a share of this, so that a cheap search goes further
BUILD_SECONDS = 0.2  # both assumed until one is seen
TRIAL_SECONDS = 0.005

MIN_IN_FLIGHT = 8  # trials allowed without feedback; later, as many as were told
TYPICAL_GAIN = 0.1  # of a trial that improves on the best


@dataclass
class Mean:
    """A running mean, which is a guess until its first sample."""

    value: float
    count: int = 0

    def add(self, sample: float) -> None:
        self.count += 1
        self.value += (sample - self.value) / self.count


class TunableSearch:
    """Methods that take `lead` judge this tunable against that time, the best of all the call's tunables."""

    def __init__(self, search: Search, exhaustive: bool, patience: float = 1.0) -> None:
        self.search = search
        self.best = math.inf
        self._cold_patience = patience * min(MAX_PATIENCE, max(MIN_PATIENCE, PATIENCE * len(search.space)))
        self._warm, self._surprise = (WARM_IF_PATIENT, SURPRISE_IF_PATIENT) if patience > 1 else (WARM, SURPRISE)
        self.in_flight: dict[int, bool] = {}  # by row: whether it has to be built
        self._exhaustive = exhaustive
        self._enumerated = exhaustive or len(search.space) <= SMALL
        self._built: dict[int, None] = {}
        self._built_seen = 0
        self._trial = Mean(TRIAL_SECONDS)
        self._build = Mean(BUILD_SECONDS)
        self._mark = math.inf  # the best time when patience was last renewed
        self._stale = 0.0  # fresh trials since then
        self._failures = 0  # in a row
        self._timed = self._gleaned = 0

    def note_built(self, configs: Sequence[Config]) -> None:
        """Reads what is new in an append-only list."""
        if self._enumerated:  # all will be built
            return
        rows = [self.search.space.find(config) for config in configs[self._built_seen :]]
        self._built_seen += len(rows)
        self._built.update((row, None) for row in rows if row is not None)

    def ask(self, lead: float) -> Config:
        if self._enumerated and len(self.search.times) >= GUIDED_START:
            row = self.search.propose_next()
        elif not self._patient(lead) and self._may_glean(lead):
            row = self.search.propose(list(self._built), price=0)
            self._gleaned += 1
        else:
            row = self.search.propose(list(self._built), self._share(self._trial.value) / self._share(self._fresh))
        self.in_flight[row] = row not in self._built
        return self.search.space[row]

    def tell(self, config: Config, seconds: float | None, cost: float, build_cost: float, lead: float) -> None:
        time, unbuilt = as_time(seconds), False
        if (row := self.search.space.find(config)) is not None:
            self.search.record(row, seconds)
            unbuilt = self.in_flight.pop(row, False)
        if time == math.inf:
            self._failures += 1
            self._stale += self._share(cost + build_cost, MIN_FAILURE_SHARE)
            return
        self._failures = 0
        self._timed += 1
        if cost:
            self._trial.add(cost)
        if unbuilt or build_cost:
            self._build.add(build_cost)
        share = self._share(cost + build_cost) if cost or build_cost else 1
        is_well_known = self._timed >= WELL_KNOWN * len(self.search.space)
        self._stale += share * (CLEAR_LOSS_WEIGHT if is_well_known and time > CLEAR_LAG * self.best else 1)
        self.best = min(self.best, time)
        if _log_ratio(self._mark, time) > max(PROGRESS, CATCH_UP * _log_ratio(time, lead)):
            self._mark, self._stale = time, 0

    @property
    def ready(self) -> bool:
        """Whether there is a config to propose, and enough feedback to choose it."""
        room = self._enumerated or len(self.in_flight) < max(MIN_IN_FLIGHT, len(self.search.times))
        return room and self.search.left > 0

    def worthwhile(self, lead: float) -> bool:
        """The stopping rule. It takes the trials in flight to bring nothing, and so may change its mind."""
        if self._enumerated:
            return self._exhaustive or not self._is_outclassed(lead)
        return self._patient(lead) or self._may_glean(lead)

    def _is_outclassed(self, lead: float) -> bool:
        """Related searches know its space well, and their winners are all far behind another tunable here."""
        search = self.search
        if not OUTCLASSED_LAG * lead < self.best < math.inf or len(search.times) < OUTCLASSED_AFTER:
            return False
        return search.prior.size >= 2 * len(search.space) and not search.any_left(search.prior.winners)

    def _may_glean(self, lead: float) -> bool:
        allowed = min(GLEANING * self._fresh / self._trial.value, MAX_GLEANED)
        near = self.best <= GLEANING_LAG * lead and self.best < math.inf
        return near and self._gleaned + 1 <= allowed and self.search.any_left(self._built)

    def _patient(self, lead: float) -> bool:
        if self._failures + len(self.in_flight) >= MAX_FAILURES and self._failures:
            return False
        if max(self.search.prior.size, len(self.search.space) - self.search.left) < FAIR_CHANCE:
            return True
        patience = self._patience()
        return self._spent() < max(min(LAST_CHANCE, patience), patience / self._lag(lead))

    def promise(self, lead: float) -> float:
        """The relative gain on `lead` to expect from a second of further trials."""
        if not self.search.left:
            return 0.0
        # Gains grow rare as a search goes on without one. The patience is the scale on which they do.
        spent = self._spent()
        chance = 1 / ((1 + spent + self._failures) * (1 + spent / self._patience()) * self._lag(lead) ** 2)
        return TYPICAL_GAIN * chance / max(self._fresh, TRIAL_SECONDS)

    @property
    def _fresh(self) -> float:
        return self._trial.value + self._build.value

    def _share(self, seconds: float, least: float = MIN_SHARE) -> float:
        return min(1.0, max(least, seconds / max(self._fresh, MIN_FRESH_SECONDS)))

    def _spent(self) -> float:
        unbuilt = sum(self.in_flight.values())
        coming = unbuilt * self._share(self._fresh) + (len(self.in_flight) - unbuilt) * self._share(self._trial.value)
        return self._stale + coming

    def _lag(self, lead: float) -> float:
        """How many times slower than the lead."""
        if self.best == math.inf:
            return UNPROVEN_LAG if lead < math.inf else 1 / PERSISTENCE
        return math.exp(_log_ratio(self.best, lead))

    def _patience(self) -> float:
        """The fresh trials without progress after which the leading tunable stops."""
        search, cold = self.search, self._cold_patience
        inherited = min((search.times[row] for row in search.prior.winners if row in search.times), default=self.best)
        surprise = _log_ratio(inherited, self.best) / self._surprise if inherited < math.inf else 1.0
        return cold * min(1.0, max(self._warm, cold / (cold + search.prior.size)) + surprise)


def _log_ratio(slower: float, faster: float) -> float:
    """Never negative, and safe for a time of zero."""
    return max(0.0, math.log(max(slower, 1e-12) / max(faster, 1e-12))) if faster < math.inf else 0.0
