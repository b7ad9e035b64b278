import math
import random
from itertools import islice
from statistics import median

import pytest

from cubefarm.search import Search
from cubefarm.space import Space

pytestmark = pytest.mark.filterwarnings("error")

SIZES = [1, 2, 3, 4, 6, 8, 12, 16]
SPACE = Space({"a": SIZES, "b": SIZES, "c": SIZES, "layout": ["rows", "columns", "tiles", None]})
BEST = {"a": 3, "b": 8, "c": 2, "layout": "tiles"}


def bowl(config, best=BEST):
    gaps = (math.log2(config[n] / v) if isinstance(v, int) else config[n] != v for n, v in best.items())
    return 1 + sum(gap**2 for gap in gaps)


def trials(search, measure=bowl):
    while batch := search.ask(4):
        for config in batch:
            search.tell(config, measure(config))
            yield config, measure(config)


def trials_to_best(space=SPACE, prior=(), measure=bowl):
    runs = (enumerate(islice(trials(Search(space, prior, seed), measure), 300), 1) for seed in range(5))
    return median(next((count for count, (_, seconds) in run if seconds == 1), math.inf) for run in runs)


def test_a_cold_search_needs_a_small_part_of_the_space():
    assert trials_to_best() < 60  # of 2,048


def test_failures_are_steered_around():
    assert trials_to_best(measure=lambda config: None if config["a"] * config["b"] > 24 else bowl(config)) < 100


def test_a_related_search_helps_whatever_its_scale():
    related = list(islice(trials(Search(SPACE), lambda config: 1e-6 * bowl(config, BEST | {"b": 12})), 60))
    assert Search(SPACE, [related]).ask(1) == [min(related, key=lambda trial: trial[1])[0]]
    assert trials_to_best(prior=[related]) < trials_to_best() / 2


def test_a_prior_from_another_space_helps():
    other = Space({"a": [1, 3, 5, 9, 17], "b": [1, 5, 9, 17], "c": [1, 2, 5, 17], "layout": ["tiles"], "new": [0, 1]})
    assert trials_to_best(prior=[[(config, bowl(config)) for config in other]]) < trials_to_best()


def test_a_misleading_prior_is_overcome():
    reverse = [(config, 1 / bowl(config)) for config in random.Random(0).sample(SPACE, 100)]
    elsewhere = list(islice(trials(Search(SPACE), lambda c: bowl(c, {"a": 16, "b": 1, "c": 16, "layout": None})), 100))
    assert trials_to_best(prior=[reverse] * 3) < 80
    assert trials_to_best(prior=[elsewhere] * 3) < 80


@pytest.mark.parametrize("history", [[], [({"z": 1}, 1.0)], [(BEST, None)], [({}, 1.0)]])
def test_a_prior_that_says_nothing_changes_nothing(history):
    assert list(islice(trials(Search(SPACE, [history])), 16)) == list(islice(trials(Search(SPACE)), 16))


def test_the_seed_decides_the_proposals():
    first, again, other = (list(islice(trials(Search(SPACE, seed=seed)), 24)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("outcome", [None, 0.0, 1.0, math.nan, math.inf])
@pytest.mark.parametrize(
    "configs",
    [
        [],
        [{}],
        [{"x": value} for value in (None, True, 1, 1.0, -3, 0, "a", (1, 2), math.inf)],
        [{"tile": (m, n), "name": "x"} for m in SIZES for n in (1, 2)],
        [{"name": str(number)} for number in range(40)],
        [{"a": a} for a in SIZES] + [{"b": b} for b in SIZES],
    ],
)
def test_every_config_is_proposed_once(configs, outcome):
    for prior in (), [[(config, 1.0) for config in configs[:2]]]:
        proposed = [config for config, _ in trials(Search(configs * 2, prior), lambda _: outcome)]
        assert sorted(map(repr, proposed)) == sorted(map(repr, configs))


def test_tells_may_be_late_unasked_repeated_or_foreign():
    space = Space({"a": SIZES, "b": SIZES, "c": SIZES, "layout": ["tiles"]})
    search, seen = Search(space), space[:300]
    for config in [*seen, seen[0], BEST | {"a": 5}]:
        search.tell(config, bowl(config))
    while batch := search.ask(70) + search.ask(9):
        seen += batch
        for config in batch[::-2]:
            search.tell(config, bowl(config))
    assert sorted(map(space.index, seen)) == list(range(len(space)))


def test_a_million_configs_are_searched_on_a_shortlist():
    best = dict(zip("abcdef", (2, 4, 12, 8, 3, 16), strict=True))
    search = Search(Space(dict.fromkeys(best, (*SIZES, 24, 32))))
    assert any(config == best for config, _ in islice(trials(search, lambda config: bowl(config, best)), 300))


def test_a_large_space_yields_its_last_configs(monkeypatch):
    monkeypatch.setattr("cubefarm.search.guided.WHOLE", 10)
    monkeypatch.setattr("cubefarm.search.candidates.SCATTERED", 2)
    monkeypatch.setattr("cubefarm.search.candidates.BRED", 2)
    space = Space(SPACE[:80])
    assert sorted(space.index(config) for config, _ in trials(Search(space))) == list(range(80))
