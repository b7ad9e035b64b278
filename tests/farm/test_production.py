"""The cache in an application. The entries are made by hand, so that each test knows the right choice."""

import itertools
import os
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import cubefarm as cf
from cubefarm.backends import backend_named
from cubefarm.backends.arrays.describe import describe
from cubefarm.runtime import first_call, state
from cubefarm.store.cache import Cache
from cubefarm.store.entries import Entry, StoredChoice
from cubejit.cpu import host

HERE = backend_named("cpu").identify()


def make_set():
    op = cf.TunableSet("op", key=lambda x, scale=1: cf.anchor(len(x)))
    op.tunable(lambda x, scale=1: "plain", name="plain")

    @op.tunable(space={"block": [2, 4, 8]})
    def blocked(x, scale=1, *, block):
        if len(x) % block:
            raise cf.Unsupported("whole blocks")
        return block

    op.tunable(lambda x, scale=1: host.threads(), name="threaded")
    return op


@pytest.fixture
def op():
    yield make_set()
    state.overrides.clear()
    state.aliases.clear()


def entry(op, args, *choices, device=HERE, serves_key=True, measured=0.0, **fields):
    """`args` may be just the length of the one array."""
    args = (np.zeros(args),) if isinstance(args, int) else args
    ranked = []
    for choice in choices:
        name, config = ("blocked", {"block": choice}) if isinstance(choice, int) else (choice, {})
        ranked.append(StoredChoice(name, config, op.fingerprint(name), 1e-6, 0.0, serves_key))
    call = describe("m.op", args, {})
    names = call.arguments, op.key_text(args, {}), f"m.op({call.arguments})"
    return Entry(
        op.name, device, *names, tuple(ranked), None, None, "warm", measured, (), call.form, call.numbers, **fields
    )


@pytest.fixture
def load(tmp_path):
    names = (tmp_path / f"{n}.msgpack" for n in itertools.count())

    def load(*entries, **options):
        Cache.of(entries, {}).write(path := next(names))
        cf.load(path, **options)
        return path

    return load


def test_a_call_takes_its_own_choice_then_its_keys_then_the_default(op, load):
    load(entry(op, 64, 8, 2), entry(op, 48, 4, serves_key=False))
    assert [op(np.zeros(n)) for n in (48, 64, 40, 36, 35, 16)] == [4, 8, 8, 2, "plain", "plain"]
    assert op.choice(np.zeros(40)) == ("blocked", {"block": 8}, True)
    assert op.choice(np.zeros(16)) == ("plain", {}, False)
    assert {name: cf.stats()[name] for name in ("hits", "misses")} == {"hits": 4, "misses": 2}


def test_a_key_does_not_serve_a_layout_that_it_was_not_verified_on(op, load):
    load(entry(op, 64, 8))
    whole = np.zeros((64, 64))
    assert op(whole[0]) == op(np.zeros(65)[1:]) == 8
    assert {op(view) for view in (whole[0, ::-1], whole[:, 0], whole, np.broadcast_to(0.0, 64))} == {"plain"}


def test_equal_literals_of_other_types_are_other_calls(op, load):
    load(entry(op, (np.zeros(64), 2), 8))
    assert [op(np.zeros(64), scale) for scale in (2, 2.0, True, np.int64(2))] == [8, "plain", "plain", "plain"]


def test_a_key_is_asked_again_about_objects(load):
    op = cf.TunableSet("op", key=lambda x: len(x))
    op.tunable(lambda x: "plain", name="plain")
    op.tunable(lambda x: "tuned", name="tuned")
    load(entry(op, (range(2),), "tuned"))
    assert [op(range(n)) for n in (2, 3, 2)] == ["tuned", "plain", "tuned"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda e: e._replace(device=HERE._replace(model="Other")), "another device, Other"),
        (lambda e: e._replace(device=HERE._replace(target="x86_64_0")), "another device"),
        (lambda e: e._replace(device=HERE._replace(threads=9999)), "9999 threads"),
        (
            lambda e: e._replace(choices=(e.choices[0]._replace(fingerprint="0"),)),
            "code of tunable blocked has changed",
        ),
        (lambda e: e._replace(choices=(e.choices[0]._replace(tunable="gone"),)), "no longer exists"),
        (lambda e: e._replace(choices=(e.choices[0]._replace(config={"block": 16}),)), "no longer in its space"),
    ],
)
def test_an_entry_that_does_not_apply_is_a_miss_with_one_warning(op, load, change, reason):
    load(change(entry(op, 64, 8)))
    with pytest.warns(cf.TuningWarning, match=reason) as caught:
        assert [op(np.zeros(n)) for n in (64, 56, 64)] == ["plain"] * 3
    assert [warning.filename for warning in caught] == [__file__]


def test_an_alias_joins_models_but_never_instruction_sets(op, load):
    other = HERE._replace(model="Other")
    load(entry(op, 64, 8, device=other), entry(op, 16, 8, device=other._replace(target="x86_64_0")))
    cf.alias(HERE.model, "Other")
    assert op(np.zeros(64)) == 8
    with pytest.warns(cf.TuningWarning):
        assert op(np.zeros(16)) == "plain"


@pytest.mark.skipif(host.available_threads() < 2, reason="needs two cores")
def test_a_choice_timed_on_fewer_threads_serves_only_where_that_costs_nothing(op, load):
    alone = HERE._replace(threads=1)
    load(
        entry(op, 128, "threaded", device=alone),
        entry(op, 64, "threaded", device=alone, default_uses_threads=False),
        entry(op, 32, 4, device=alone, uses_threads=False, default_uses_threads=False),
        entry(op, 16, 2, device=alone, uses_threads=False),
        entry(op, 16, "threaded"),
    )
    with pytest.warns(cf.TuningWarning, match="1 thread"):
        assert [op(np.zeros(n)) for n in (128, 64, 32, 16)] == ["plain", 1, 4, HERE.threads]
    assert host.threads() == host.available_threads()


def test_on_miss_error(op, load):
    load(entry(op, 64, 8), on_miss="error")
    assert op(np.zeros(64)) == 8
    with pytest.raises(cf.CacheMiss, match=r"op\(f64\[3\]\)"):
        op(np.zeros(3))
    with pytest.raises(ValueError, match="on_miss"):
        cf.load(None, on_miss="raise")


def test_on_miss_tune_works_on_copies_and_once_a_key():
    seen = []

    def accumulate(total, x):
        total += x

    op = cf.TunableSet("op", key=lambda total, x: cf.anchor(len(x)), reference=accumulate)

    @op.tunable(space={"pause": [0.002, 0.0], "factor": [1, 2]})
    def add(total, x, pause, factor):
        seen.append(total)
        time.sleep(pause * (factor == 1) + 0.0005 * (factor == 1))
        total += x * factor

    cf.load(None, on_miss="tune")
    total, x = np.zeros(128)[::2], np.arange(64.0)
    op(total, x)
    assert np.array_equal(total, x)
    assert sum(array is total for array in seen) == 1
    assert op.choice(total, x) == ("add", {"pause": 0.0, "factor": 1}, True)
    seen.clear()
    op(np.zeros(100)[::2], np.ones(50))
    assert len(seen) == 1
    with pytest.warns(cf.TuningWarning, match="changes no argument"):
        op(np.zeros(500), np.zeros(500))


def test_loading_again_swaps_the_cache_under_running_threads(op, load):
    paths = load(entry(op, 64, 2)), load(entry(op, 64, 4))
    results, stop = set(), threading.Event()

    def call():
        while not stop.is_set():
            results.add(op(np.zeros(64)))

    threads = [threading.Thread(target=call) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for turn in range(30):
            cf.load(paths[turn % 2])
            assert op(np.zeros(64)) == (2, 4)[turn % 2]
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert results <= {2, 4}


def test_a_failed_load_keeps_the_last_cache(op, load, tmp_path):
    load(entry(op, 64, 8))
    with pytest.raises(cf.BadInput, match="No such file"):
        cf.load(tmp_path / "absent")
    assert op(np.zeros(64)) == 8


def test_memory_is_bounded_under_endless_shapes(op, monkeypatch):
    monkeypatch.setattr(first_call, "MAX_DISPATCHES", 50)
    for n in range(300):
        op(np.zeros(n), scale=n / 7)
    assert len(op.dispatches) <= 50


def test_the_digest_follows_the_choices_not_their_times(op, load):
    digests = []
    for made in (entry(op, 64, 8), entry(op, 64, 8, measured=5.0), entry(op, 64, 4)):
        load(made)
        digests.append(cf.stats()["digest"])
    assert digests[0] == digests[1] != digests[2]


def test_warmup_runs_each_choice_and_counts_no_call(load):
    ran, op = [], cf.TunableSet("warm")
    for name in ("first", "second", "third"):
        op.tunable(lambda x, name=name: ran.append((name, x.shape)), name=name)
    load(entry(op, 64, "third", "second"))
    assert cf.warmup() == 2
    assert ran == [("third", (64,)), ("second", (64,))]
    assert cf.stats()["hits"] == 0


def test_an_override_outlasts_load_until_it_is_undone(op, load, monkeypatch):
    monkeypatch.setattr(os, "tuned_op", op, raising=False)
    call, before = "os.tuned_op(f64[64])", cf.stats()["digest"]
    cf.override(call, "blocked", {"block": 4})
    assert cf.stats()["digest"] != before
    load(entry(op, 64, 8))
    assert [op(np.zeros(64)), op(np.zeros(56))] == [4, 8]
    cf.override(call, None)
    assert op(np.zeros(64)) == 8
    with pytest.raises(ValueError, match="did you mean blocked"):
        cf.override(call, "block")
    with pytest.raises(ValueError, match="not in the tunable's space"):
        cf.override(call, "blocked", {"block": 3})


RECORDING = """
import multiprocessing, numpy as np, cubefarm as cf
op = cf.TunableSet("op", key=lambda x, **options: cf.anchor(len(x)))
op.tunable(lambda x, **options: None, name="only")

def rank(_):
    for n in range(33, 129):
        op(np.zeros((n, 2), np.float16).T.copy().T, mode="a,b")

if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.map(rank, range(8))
"""


def test_many_ranks_record_a_few_calls_a_key_into_one_sweep_file(project):
    project.write("app.py", RECORDING)
    project.write("missed.txt", f'app.op(f16[2, 33].T, mode="a,b").on(threads={HERE.threads})')
    project.run(sys.executable, "app.py", CUBEFARM_RECORD="missed.txt")
    lines = (project.path / "missed.txt").read_text().splitlines()
    assert lines == [f'app.op(f16[2, {n}].T, mode="a,b").on(threads={HERE.threads})' for n in (33, 34, 35, 65, 66, 67)]


@pytest.mark.parametrize(
    ("argument", "path"), [(object(), "missed.txt"), ([0] * 50_000, "missed.txt"), (1, "/proc/version/missed.txt")]
)
def test_a_call_that_cannot_be_recorded_still_runs_and_warns_once(op, monkeypatch, tmp_path, argument, path):
    monkeypatch.setattr(os, "tuned_op", op, raising=False)
    monkeypatch.setenv("CUBEFARM_RECORD", str(tmp_path / path))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [op(np.zeros(n), argument) for n in (1, 2, 4)] == ["plain"] * 3
    assert ["cannot be recorded" in str(warning.message) for warning in caught] == [True]


def test_a_variant_that_failed_on_one_call_of_a_key_serves_none_but_its_own(op, load):
    sloppy = entry(op, 64, 8, 2)
    marks = (sloppy.choices[0].variant.fault_id(op.fingerprint("blocked")),)
    load(sloppy, entry(op, 40, "plain")._replace(faulty=marks))
    assert [op(np.zeros(n)) for n in (64, 56)] == [8, 2]


def test_on_miss_tune_is_not_fooled_by_constant_data():
    op = cf.TunableSet("op", reference=lambda x: x[::-1] * 2)
    op.tunable(lambda x: time.sleep(0.001) or x[::-1] * 2, name="right")
    op.tunable(lambda x: x * 2, name="wrong")
    cf.load(None, on_miss="tune")
    op(np.ones(100))
    assert op.choice(np.ones(100)) == ("right", {}, True)


def test_a_choice_verified_on_aligned_arrays_refuses_others(op, load):
    swept = entry(op, 64, 8)
    load(swept._replace(choices=(swept.choices[0]._replace(alignments=(16,)),)))
    whole = np.zeros(66)
    assert [op(whole[:64]), op(whole[1:65]), op(whole[2:])] == [8, "plain", 8]
    swept = entry(op, 64, "plain")
    load(swept._replace(choices=(swept.choices[0]._replace(alignments=(16,)),)))
    assert op(whole[1:65]) == "plain"


def test_a_call_that_its_keys_choices_refuse_is_recorded(op, load, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "tuned_op", op, raising=False)
    monkeypatch.setenv("CUBEFARM_RECORD", str(tmp_path / "missed.txt"))
    load(entry(op, 64, 8))
    assert [op(np.zeros(n)) for n in (56, 57)] == [8, "plain"]
    assert (tmp_path / "missed.txt").read_text().endswith(f"(f64[57]).on(threads={HERE.threads})\n")
