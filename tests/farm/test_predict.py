"""The model and the range sampler, on made-up timings."""

import itertools
import math
import random
import statistics

import msgpack
import numpy as np
import pytest

from cubefarm.predict.fit import fit, held_out_regret
from cubefarm.predict.model import Model, Ranker
from cubefarm.predict.ranges import next_sizes
from cubefarm.predict.timings import Shape, Timings
from cubefarm.predict.waves import find_waves
from cubefarm.store.codec import typed, unpack

UNITS = 20
TILES = [("tiled", {"rows": r, "columns": c}) for r, c in itertools.product([8, 16, 32, 64, 128], repeat=2)]
PAIR = [("default", {}), ("other", {})]


def tiled_seconds(sizes, config):
    """Tiles run in waves, and large ones work more efficiently."""
    rows, columns = config["rows"], config["columns"]
    tiles = math.ceil(sizes[0] / rows) * math.ceil(sizes[1] / columns)
    return math.ceil(tiles / UNITS) * (rows * columns + 24 * (rows + columns) + 200)


def swept(sizes, share=1.0):
    """With the fastest variant, the default, and a share of the others."""
    seconds = {place: tiled_seconds(sizes, config) for place, (_, config) in enumerate(TILES)}
    kept, rng = {0, min(seconds, key=seconds.get)}, random.Random(str(sizes))
    timed = {place: own for place, own in seconds.items() if place in kept or rng.random() < share}
    return Timings(Shape(sizes), timed, seconds[0], frozenset(timed))


def drawn(count, seed):
    rng = random.Random(seed)
    return [(round(2 ** rng.uniform(3, 11)), round(2 ** rng.uniform(3, 11))) for _ in range(count)]


def regrets(calls, unseen):
    """Of the model, and of the nearest call's winner."""
    model = fit(calls, TILES)
    ranker, ours, nearest = Ranker(model), [], []
    for sizes in unseen:
        seconds = swept(sizes).seconds
        safe = ranker.rank(Shape(sizes)).safe
        ours.append((tiled_seconds(sizes, model.variants[safe[0]][1]) if safe else seconds[0]) / min(seconds.values()))
        near = min(calls, key=lambda call: math.dist(np.log2(call.shape.sizes), np.log2(sizes)))
        nearest.append(seconds[min(near.seconds, key=near.seconds.get)] / min(seconds.values()))
    return statistics.geometric_mean(ours) - 1, statistics.geometric_mean(nearest) - 1


def pair(size, ratio, *categories):
    return Timings(Shape((size,), categories), {0: 1.0, 1: ratio}, 1.0, frozenset({0, 1}))


def safe_names(calls, size, *categories):
    model = fit(calls, PAIR)
    return [model.variants[place][0] for place in Ranker(model).rank(Shape((size,), categories)).safe]


def test_partial_timings_beat_the_nearest_call():
    ours, nearest = regrets([swept(sizes, share=0.6) for sizes in drawn(80, 0)], drawn(200, 1))
    assert ours < nearest / 1.5


@pytest.mark.parametrize("count", [3, 6, 12, 24])
def test_a_few_sizes_do_as_well_as_the_nearest(count):
    calls = [swept((round(size), 300)) for size in np.geomspace(8, 2048, count)]
    ours, nearest = regrets(calls, [(rows, 300) for rows, _ in drawn(200, 2)])
    assert ours <= nearest + 0.005


def test_the_units_of_a_wave_are_found():
    rng = np.random.default_rng(0)
    tiles, other = rng.integers(1, 700, (2, 3000)).astype(float)
    errors = np.where(tiles > 108, np.log(np.ceil(tiles / 108) * 108 / tiles), 0) + rng.normal(0, 0.1, 3000)
    assert find_waves([other, tiles], errors - errors.mean(), np.ones(3000))[0] == (1, 108)


def test_a_model_survives_its_file_and_the_order_of_its_calls():
    calls = [swept(sizes) for sizes in drawn(12, 3)]
    model = fit(calls, TILES)
    assert model.forest and typed(Model, unpack(msgpack.packb(model))) == model
    assert fit(calls[::-1], TILES) == model


def test_any_parameters_and_sizes_are_learnt_from():
    configs = [{}, {"mode": "a", "tile": (8, 4), "on": True}, {"mode": None, "tile": (16, 0), "rate": 0.5}, {"n": -3}]
    variants = [(f"t{place % 3}", config) for place, config in enumerate(configs)]
    shapes = [Shape((size, 0, -1, 2**62), (f"type {size % 2}",)) for size in range(100, 124)]
    calls = [
        Timings(shape, {0: 3.0, 1 + shape.sizes[0] % 2: 1.0, 2 - shape.sizes[0] % 2: 2.0}, 3.0, {1, 2})
        for shape in shapes
    ]
    model = fit(calls, variants)
    with np.errstate(all="raise"):
        for parity in (0, 1):
            ranking = Ranker(model).rank(Shape((130 + parity, 0, -1, 2**62), (f"type {parity}",)))
            assert model.variants[ranking.safe[0]] == variants[1 + parity]


def test_only_eligible_variants_are_offered():
    calls = [pair(size, 0.5) for size in (16, 64, 256)]
    assert safe_names(calls, 100) == ["other"]
    assert safe_names([call._replace(eligible={0}) for call in calls], 100) == []


def test_caution_grows_with_the_distance():
    slightly, much = ([pair(size, ratio) for size in (16, 32, 64)] for ratio in (0.9, 0.3))
    assert [safe_names(slightly, size) for size in (40, 256)] == [["other"], []]
    assert [safe_names(much, size) for size in (1, 4, 256, 1024)] == [[], ["other"], ["other"], []]


def test_categories_keep_calls_apart():
    calls = [pair(size, ratio, kind) for size in (16, 64) for kind, ratio in [("f32", 0.5), ("f16", 2.0)]]
    assert (safe_names(calls, 20, "f32"), safe_names(calls, 20, "f16")) == (["other"], [])


def test_held_out_calls_show_whether_there_is_anything_to_learn():
    steady = held_out_regret([pair(size, 0.5) for size in (16, 32, 64, 128)], PAIR)
    assert steady == pytest.approx((0, 1, 4, True))
    erratic = held_out_regret([pair(16 << step, [0.7, 1.5][step % 2]) for step in range(6)], PAIR)
    assert erratic.model >= erratic.default and not erratic.beats_default


def sampled(ranges, limit):
    """The winner changes at 100."""
    timed = {}
    while batch := next_sizes(ranges, limit, timed):
        assert len(set(batch) - set(timed)) == len(batch)
        timed |= {sizes: {"small": 1 + (sizes[0] > 100), "large": 1.5} for sizes in batch}
    return sorted(timed)


def test_a_range_is_covered_and_timed_closely_where_the_winner_changes():
    sizes = [size for (size,) in sampled([range(1, 8193)], 24)]
    assert (len(sizes), sizes[0], sizes[-1]) == (24, 1, 8192)
    assert max(high / low for low, high in itertools.pairwise(sizes)) <= 3
    assert min(size for size in sizes if size > 100) / max(size for size in sizes if size <= 100) < 1.3
    large = [size for size in sizes if size > 64]
    assert sum(size % 2 for size in large) >= 3 and sum(size % 32 == 0 for size in large) >= 3


@pytest.mark.parametrize("limit", [1, 2, 5, 32])
@pytest.mark.parametrize(
    "ranges", [[range(5, 6)], [range(7)], [range(1000, 1040)], [range(64, 4097, 64), range(1, 9)], [range(1, 99)] * 4]
)
def test_sizes_stay_within_their_ranges_and_their_limit(ranges, limit):
    chosen = sampled(ranges, limit)
    assert len(chosen) == min(limit, math.prod(map(len, ranges)))
    assert all(size in span for sizes in chosen for size, span in zip(sizes, ranges, strict=True))
