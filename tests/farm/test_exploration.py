import math

import pytest

from cubefarm.search import Exploration
from cubefarm.search.stopping import MAX_FAILURES, MIN_PATIENCE
from cubefarm.space import Space

pytestmark = pytest.mark.filterwarnings("error")

SIZES = [1, 2, 3, 4, 6, 8, 12, 16]
SPACE = Space({"a": SIZES, "b": SIZES, "c": SIZES})
SMALL = Space({"a": SIZES, "b": [1, 8], "c": [2]})
BEST = {"a": 3, "b": 8, "c": 2}
TRIAL, BUILD, REFUSAL = 0.005, 0.2, 1e-5


def bowl(config, best=BEST):
    return 1 + sum(math.log2(config[name] / value) ** 2 for name, value in best.items()) / 4


def explore(measures, space=SPACE, priors=None, built=None, failure_cost=REFUSAL, **options):
    """Runs an exploration to its end as the driver does. Returns it, and each tunable's history."""
    built = {name: list((built or {}).get(name, ())) for name in measures}
    exploration = Exploration(dict.fromkeys(measures, space), priors or {}, built, **options)
    histories = {name: [] for name in measures}
    batch = [(name, space.first()) for name in measures]
    while batch:
        for name, config in batch:
            assert config not in [tried for tried, _ in histories[name]]
            seconds = measures[name](config)
            histories[name].append((config, seconds))
            if seconds is None:
                exploration.tell(name, config, None, failure_cost)
            else:
                exploration.tell(name, config, seconds, TRIAL, 0 if config in built[name] else BUILD)
                built[name].append(config)
        batch = exploration.ask(4)
    return exploration, histories


def best(history):
    return min(seconds for _, seconds in history if seconds)


@pytest.mark.parametrize("seed", range(3))
def test_it_stops_early_near_the_best(seed):
    history = explore({"t": bowl}, seed=seed)[1]["t"]
    assert len(history) < 70
    assert best(history) < 1.05


def test_small_spaces_and_exhaustive_searches_are_enumerated():
    measures = {"fast": bowl, "slow": lambda config: 100.0, "refusing": lambda config: None}
    for space, exhaustive in (SMALL, False), (Space(SPACE[:200]), True):
        exploration, histories = explore(measures, space, exhaustive=exhaustive)
        assert [len(history) for history in histories.values()] == [len(space)] * 3
        assert exploration.ask(1, insist=True) == []
        assert exploration.promise() == 0


def test_a_small_space_that_is_well_known_and_far_behind_is_left():
    measures = {"fast": bowl, "slow": lambda config: 2 * bowl(config)}
    priors = {name: [history, history] for name, history in explore(measures, SMALL)[1].items()}
    histories = explore(measures, SMALL, priors)[1]
    assert len(histories["fast"]) == len(SMALL) > 2 * len(histories["slow"])
    assert best(histories["slow"]) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_modest_space_is_left_once_its_best_guesses_lose_clearly(seed):
    space = Space({"a": SIZES, "b": [1, 2, 8], "c": [2]})
    history = explore({"t": lambda config: bowl(config) ** 4}, space, seed=seed)[1]["t"]
    after_the_best = history[history.index((BEST, 1)) + 1 :]
    assert len(after_the_best) < MIN_PATIENCE


def test_a_warm_search_stops_sooner_unless_its_prior_misled():
    cold = explore({"t": bowl})[1]["t"]
    warm = explore({"t": bowl}, priors={"t": [cold]})[1]["t"]
    misled = explore({"t": lambda config: bowl(config, {"a": 16, "b": 1, "c": 12})}, priors={"t": [cold]})[1]["t"]
    assert len(warm) < len(cold) / 3
    assert best(warm) <= best(cold)
    assert best(misled) < 1.05


def test_built_configs_come_first_and_use_little_patience():
    cold = explore({"t": bowl})[1]["t"]
    built = [config for config, _ in cold]
    unaided = explore({"t": bowl}, priors={"t": [cold]})[1]["t"]
    aided = explore({"t": bowl}, priors={"t": [cold]}, built={"t": built})[1]["t"]
    assert all(config in built for config, _ in aided[1:5])
    assert len(aided) > len(unaided)


def test_the_list_of_built_configs_is_read_as_it_grows():
    built = []
    exploration = Exploration({"t": SPACE}, {}, {"t": built})
    exploration.ask(1)
    built += [{"foreign": 1}, BEST]
    assert exploration.ask(1) == [("t", BEST)]


def test_a_tunable_far_behind_is_dropped_but_a_bad_default_is_not():
    histories = explore({"slow": lambda config: 20 * bowl(config), "steady": lambda config: 2.0, "late": bowl})[1]
    assert len(histories["slow"]) < 16
    assert best(histories["late"]) < 1.05


def test_cheap_refusals_do_not_use_up_patience():
    def picky(config):
        return bowl(config) if SPACE.index(config) % 13 == SPACE.index(BEST) % 13 else None

    history = explore({"t": picky})[1]["t"]
    assert len(history) > 100
    assert best(history) == 1


def test_a_tunable_that_always_fails_is_dropped_and_sooner_if_that_is_dear():
    measures = {"good": bowl, "bad": lambda config: None}
    assert len(explore(measures)[1]["bad"]) == MAX_FAILURES
    assert len(explore(measures, failure_cost=5.0)[1]["bad"]) < 12
    assert 30 < len(explore({"bad": measures["bad"]}, failure_cost=5.0)[1]["bad"]) < 60  # nothing else works


def test_it_waits_for_feedback():
    exploration = Exploration({"t": SPACE}, {}, {})
    batch = exploration.ask(64)
    assert 0 < len(batch) < 16
    assert exploration.ask(64) == []
    for name, config in batch:
        exploration.tell(name, config, bowl(config))
    assert exploration.ask(64)


def test_a_finished_search_stays_finished_when_resumed():
    history = explore({"t": bowl})[1]["t"]
    resumed = Exploration({"t": SPACE}, {}, {})
    for config, seconds in history:
        resumed.tell("t", config, seconds, TRIAL, BUILD)
    assert resumed.ask(4) == []


def test_a_default_outside_the_space_still_sets_the_pace():
    exploration = Exploration({"t": SPACE, "empty": Space([])}, {}, {})
    exploration.tell("t", {"a": 5}, 1.0)
    assert [name for name, _ in exploration.ask(2)] == ["t", "t"]


def test_insisting_goes_on_while_the_promise_fades():
    exploration, _ = explore({"t": bowl})
    before = exploration.promise()
    for _ in range(10):
        ((name, config),) = exploration.ask(1, insist=True)
        exploration.tell(name, config, 2.0, TRIAL, BUILD)
    assert 0 < exploration.promise() < before


def test_dear_trials_promise_less():
    cheap, dear = (Exploration({"t": SPACE}, {}, {}) for _ in range(2))
    cheap.tell("t", BEST, 1.0, TRIAL, BUILD)
    dear.tell("t", BEST, 1.0, TRIAL, 10 * BUILD)
    assert cheap.promise() > 5 * dear.promise()
