"""Tuning inside the application: what it may touch, and what its choices may serve."""

import asyncio
import time
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
from programs import served_sets as sets

import cubefarm as cf
from cubefarm.backends.arrays import memory
from cubefarm.measure import live_inputs


@pytest.fixture(autouse=True)
def tuning():
    cf.load(None, on_miss="tune")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("f4")


def test_its_choice_serves_no_array_that_is_less_aligned_or_overlaps():
    x = normal(1001)
    sets.by_16(x[:-1])
    assert [sets.by_16.choice(part).tunable for part in (x[:-1], x[1:])] == ["fast", "default"]
    sets.shift(x, out := np.empty_like(x))
    assert [sets.shift.choice(x, other).tunable for other in (out, x)] == ["two_copies", "default"]


def test_it_needs_no_event_loop_of_its_own():
    async def application():
        sets.anywhere(normal(100))

    asyncio.run(application())
    assert sets.anywhere.choice(normal(90)).source == "key"


def masked_mean(name, fast):
    op = cf.TunableSet(name)
    op.tunable(lambda x, mask: time.sleep(0.002) or x[mask > 0].mean(), name="right")
    op.tunable(fast, name="fast")
    return op


def test_a_warm_ups_mask_crowns_no_variant_that_ignores_it():
    op, x = masked_mean("bools", lambda x, mask: x.mean()), normal(100)
    op(x, np.ones(100, bool))
    assert op.choice(x, x > 0) == ("right", {}, True)


def test_constant_integers_put_tuning_off_until_real_ones_come():
    op, x = masked_mean("integers", lambda x, mask: x.mean()), normal(100)
    op(x, np.ones(100, "i8"))
    assert not op.choice(x, np.ones(100, "i8")).tuned
    op(x, mask := (x > 0).astype("i8"))
    assert op.choice(x, mask) == ("right", {}, True)


def test_the_digest_follows_choices_made_on_a_miss():
    digests = []
    for slow in (1, 1, 2):
        cf.load(None, on_miss="tune")
        op = cf.TunableSet("ranks")
        op.tunable(lambda x, n, slow=slow: time.sleep(0.004 * (n == slow)) or -x, name="only", space={"n": [1, 2]})
        op(normal(8))
        digests.append(cf.stats()["digest"])
    assert digests[0] == digests[1] != digests[2]


def test_random_numbers_are_the_same_as_with_no_tuning():
    op = cf.TunableSet("dropout", compare=lambda got, want: abs((got == 0).mean() - (want == 0).mean()) < 0.2)
    op.tunable(lambda x, n: x * (np.random.rand(len(x)) < 0.5), name="only", space={"n": [1, 2]})
    results = []
    for on_miss in ("tune", "default"):
        cf.load(None, on_miss=on_miss)
        np.random.seed(0)
        results.append(op(normal(1000)))
    assert np.array_equal(*results)


def test_a_big_argument_is_copied_once(monkeypatch):
    op, copied = cf.TunableSet("pages"), []
    op.tunable(lambda pool, query, n: time.sleep(0.002 * n) or pool[:8] @ query, name="only", space={"n": [1, 0]})
    pool = np.random.default_rng(0).random((1 << 16, 256), "f4")

    def placed(array, alignment):
        copied.append(array.nbytes)
        return memory.placed(array, alignment)

    monkeypatch.setattr(live_inputs, "placed", placed)
    tracemalloc.start()
    op(pool, normal(256))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert op.choice(pool, normal(256)).config == {"n": 0}
    assert copied.count(pool.nbytes) == 1
    assert peak < 1.5 * pool.nbytes


def test_a_tunable_that_a_notebook_replaces_is_tuned_again():
    op = cf.TunableSet("edited", reference=np.negative)
    op.tunable(lambda x: time.sleep(0.002) or -x, name="slow")
    for answer in ("-x", "x * 1"):
        exec(compile(f"op.tunable(lambda x: {answer}, name='fast')", f"<cell {answer}>", "exec"), {"op": op})
        assert np.array_equal(op(normal(100)), -normal(100))
    assert op.choice(normal(100)) == ("slow", {}, True)


@pytest.mark.parametrize("untuned_order", ["C", "F"])
def test_a_strided_array_in_a_named_result_is_copied_only_if_the_untuned_one_is_contiguous(untuned_order):
    Result = namedtuple("Result", "values rows")
    op, x = cf.TunableSet("named", reference=lambda x: Result(-x.T, len(x))), normal(6, 8)
    op.tunable(lambda x: time.sleep(0.002) or Result(np.negative(x.T, order=untuned_order), len(x)), name="slow")
    op.tunable(op.reference, name="strided")
    for _ in range(3):
        assert op(x).values.flags[untuned_order]
    assert op.choice(x).tunable == "strided"
