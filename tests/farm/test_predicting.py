"""Predictions and ranges, from a real sweep to an application. The variants report made-up times."""

import importlib
import json
import sys
import warnings

import numpy as np
import pytest

import cubefarm as cf
from cubefarm.calls.parse import parse_call
from cubefarm.calls.sweep_file import read_sweep_file
from cubefarm.errors import BadInput
from cubefarm.runtime import state
from cubefarm.runtime.live_call import LiveCall
from cubefarm.store.cache import Cache

OPS = """
    import os
    import numpy as np
    import cubefarm as cf
    from cubejit import MissingToolchain

    def reference(x, out):
        np.negative(x, out=out)

    def run(name, microseconds, x, out):
        if name == os.environ.get("NOT_SHIPPED"):
            raise MissingToolchain("no compiler")
        cf.report_time(microseconds / 1e6)
        np.negative(x, out=out)

    op = cf.TunableSet("predicted", reference=reference, any_shape=True)

    @op.tunable(space={"block": [1, 16, 128]})
    def tiled(x, out, *, block):
        run(block, -(-len(x) // block) * (block + 40), x, out)

    @op.tunable
    def picky(x, out):
        if len(x) < 200 or len(x) == 333:
            raise cf.Unsupported("not this length")
        run("picky", len(x), x, out)

    @op.tunable
    def sloppy(x, out):
        run("sloppy", 0.5 if len(x) < 10 else 1e5, x if len(x) < 512 else x + 1, out)

    flat = cf.TunableSet("flat", reference=reference, any_shape=True)

    @flat.tunable(space={"cost": [1, 2]})
    def plain(x, out, *, cost):
        run(cost, cost, x, out)
"""
SWEEP = """
    [[sweep]]
    call = "predicted_ops.op(f32[n], f32[n])"
    n = "1..512"
    sizes = 8

    [[sweep]]
    call = "predicted_ops.flat(f32[n], f32[n])"
    n = [4, 64]
"""


@pytest.fixture(scope="module")
def swept(module_project):
    module_project.write("predicted_ops.py", OPS)
    module_project.write("sweep.toml", SWEEP)
    module_project.output = module_project.settled_sweep(file="sweep.toml").stdout
    return module_project


@pytest.fixture
def ops(swept, monkeypatch):
    monkeypatch.syspath_prepend(swept.path)
    cf.load(swept.path / "out")
    yield importlib.import_module("predicted_ops")
    del sys.modules["predicted_ops"]


def arrays(length, dtype="f4"):
    return np.ones(length, dtype), np.empty(length, dtype)


def tried(op, *args):
    """The tunables that one call enters."""
    names = []

    def note(frame, event, arg):
        if event == "call" and frame.f_code.co_name in op.tunables:
            names.append((frame.f_code.co_name, frame.f_locals.get("block")))

    sys.setprofile(note)
    try:
        op(*args)
    finally:
        sys.setprofile(None)
    return names


def test_a_range_is_swept_within_its_limit_and_once(swept):
    sizes = sorted({entry.numbers[0] for entry in Cache.read(swept.path / "out").entries() if entry.set_name != "flat"})
    assert (len(sizes), sizes[0], sizes[-1]) == (8, 1, 512)
    before = (swept.path / "out/tune.msgpack").read_bytes()
    assert "all was up to date" in swept.sweep(file="sweep.toml").stdout
    assert (swept.path / "out/tune.msgpack").read_bytes() == before


def test_the_sweep_prints_regrets_and_ships_only_a_model_that_gains(swept, ops):
    assert "On 8 held-out calls its regret is" in swept.output
    assert "its regret is 0.0%, and the default's is 0.0%. That is no clear gain" in swept.output
    assert {stored.model for stored in Cache.read(swept.path / "out").models_of("flat")} == {None}
    assert ops.flat.choice(*arrays(20)).source == "default"


def test_an_unswept_call_is_predicted_and_recorded_as_a_miss(ops, tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEFARM_RECORD", str(tmp_path / "misses.txt"))
    choice = ops.op.choice(*arrays(14))
    assert (*choice, choice.source) == ("tiled", {"block": 16}, False, "predicted")
    assert tried(ops.op, *arrays(14)) == [("tiled", 16)]
    assert tried(ops.op, *arrays(512)) == [("picky", None)]
    counts = cf.stats()["sets"]["predicted"]
    assert (counts["hits"], counts["misses"], counts["predicted"]) == (1, 1, 1)
    assert "op(f32[14], f32[14])" in (tmp_path / "misses.txt").read_text()
    assert "predicted to be the fastest" in ops.op.explain(*arrays(14))


def test_a_refusal_passes_to_the_next_and_is_asked_once(ops):
    assert tried(ops.op, *arrays(333)) == [("picky", None), ("tiled", 128)]
    assert tried(ops.op, *arrays(333)) == [("tiled", 128)]


def test_a_choice_without_its_binary_is_passed_over_in_silence(ops, monkeypatch):
    monkeypatch.setenv("NOT_SHIPPED", "picky")
    with warnings.catch_warnings(action="error"):
        assert tried(ops.op, *arrays(400))[-1] == ("tiled", 128)
        assert tried(ops.op, *arrays(400)) == [("tiled", 128)]


def test_a_variant_that_was_ever_wrong_is_never_predicted(ops):
    assert ops.op.choice(*arrays(1)).tunable == "sloppy"
    choices = [ops.op.choice(*arrays(length)) for length in range(2, 12)]
    assert {choice.tunable for choice in choices if not choice.tuned} == {"tiled"}


def test_only_calls_like_the_verified_ones_are_predicted(ops):
    x, out = arrays(400)
    for args in [arrays(400, "f8"), (np.ones(800, "f4")[::2], out), (np.ma.array(x), out), (x, x), arrays(9000)]:
        assert ops.op.choice(*args).source == "default"
    assert tried(ops.op, x, out) == [("picky", None)]
    assert tried(ops.op, x, x) == [("tiled", 1)]
    assert tried(ops.op, x, out) == [("picky", None)]
    assert "8 times outside" in ops.op.explain(*arrays(9000))


def test_an_edited_tunable_or_a_withdrawn_promise_is_not_predicted(ops, swept, project):
    project.write("predicted_ops.py", OPS.replace("== 333", "== 334"))
    code = f"""
        import numpy as np, cubefarm as cf, predicted_ops as ops
        cf.load({str(swept.path / "out")!r})
        print(*(ops.op.choice(np.ones(n, "f4"), np.ones(n, "f4")).source for n in (400, 14)))
    """
    assert project.python(code).stdout.split() == ["default", "predicted"]
    ops.op.any_shape = False
    assert ops.op.choice(*arrays(14)).source == "default"


def test_any_call_gets_a_ranking_of_the_variants_that_never_failed(ops):
    for args in [arrays(9000), arrays(400, "f8"), arrays((4, 4))]:
        ranked = state.loaded().predictor(ops.op).ranked_variants(ops.op, LiveCall.of(ops.op, args, {}))
        assert {variant.tunable for variant in ranked} == {"tiled", "picky"}


def test_merging_keeps_its_laws_and_heeds_the_faults_of_either(ops, swept, tmp_path):
    cache = Cache.read(swept.path / "out")
    entries, models = list(cache.entries()), cache.all_models()
    later = Cache.of(entries, {}, [stored._replace(measured=stored.measured + 1, model=None) for stored in models])
    winner = next(entry.choices[0] for entry in entries if entry.numbers[0] == 512)
    fault = winner.variant.fault_id(winner.fingerprint)
    other = Cache.of([entries[-1]._replace(call="other.call()", arguments="", faulty=(fault,))], {})
    assert Cache.merged([cache, cache]) == cache
    assert Cache.merged([cache, later]) == Cache.merged([later, cache]) == later
    assert Cache.merged([Cache.merged([cache, other]), later]) == Cache.merged([cache, Cache.merged([other, later])])
    Cache.merged([cache, other]).write(tmp_path / "merged")
    cf.load(tmp_path / "merged")
    assert ops.op.choice(*arrays(400))[:2] == ("tiled", {"block": 128})


def test_the_digest_covers_models_and_a_damaged_one_is_survived(ops, swept, tmp_path):
    cache, digest = Cache.read(swept.path / "out"), cf.stats()["digest"]
    models = [each._replace(model=each.model and each.model._replace(losses=b"x")) for each in cache.all_models()]
    Cache.of(cache.entries(), {}, models).write(tmp_path / "damaged")
    cf.load(tmp_path / "damaged")
    assert cf.stats()["digest"] != digest
    with pytest.warns(cf.TuningWarning, match="corrupt"):
        assert tried(ops.op, *arrays(400)) == [("tiled", 1)]


def read(tmp_path, settings, call="m.op(f32[2 * m + 1, n])"):
    (tmp_path / "sweep.toml").write_text(f"[[sweep]]\ncall = {json.dumps(call)}\n{settings}")
    return read_sweep_file(tmp_path / "sweep.toml")


def test_ranges_multiply_with_lists_and_know_their_calls(tmp_path):
    calls, ranged = read(tmp_path, 'm = " 64 .. 4_096 by 64"\nn = [3, 5]')
    assert [(each.ranges, each.call_count) for each in ranged] == [({"m": range(64, 4097, 64)}, 32)] * 2
    assert len(calls) == 32 and calls[0][1].numbers == (129, 3)
    others = map(parse_call, ["m.op(f32[257, 3])", "m.op(f32[259, 3])", "m.op(f32[257, 5])", "m.op(f64[385, 3])"])
    assert list(ranged[0].among(others)) == [(128,)]
    assert len(read(tmp_path, "sizes = [1, 2]", "m.op(sizes)").calls) == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('m = "9..1"\nn = 1', ":3: a range goes up"),
        ('m = "1..9 by 0"\nn = 1', ":3: a range goes up"),
        (f'm = "1..{"9" * 5000}"\nn = 1', ":3: a range goes up"),
        ('m = ["1..9", 20]\nn = 1', ":3: a range stands alone"),
        ('m = "1..9"\nn = 1\nsizes = 0', ":5: sizes must be a whole number"),
        ("m = 1\nn = 1\nsizes = 4", ":5: .* has no range"),
        (f'm = "1..9999"\nn = {list(range(200))}\nsizes = 1000', "200,000 calls"),
    ],
    ids=["down", "step", "huge", "listed", "none", "no range", "many"],
)
def test_a_bad_range_gets_its_line_and_cause(tmp_path, settings, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, settings)
