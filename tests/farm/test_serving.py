"""A choice serves only calls like those that it was verified on, and every such call."""

import warnings

import numpy as np
import pytest
from programs import served_sets as sets
from programs.honest_sets import HONEST
from programs.served_sets import placed

import cubefarm as cf
from cubefarm.store.cache import Row
from cubejit.dtypes import numpy_dtype

CALLS = """
shift(f32[1000], f32[1000])
square(f32[1000], f32[1000]).on(same=[(0, 1)])
anywhere(f32[1000])
by_16(f32[1000])
by_inputs(f32[1000])
by_option(f32[1000])
offset(f32[1000], 0.5)
baked(f32[1000], 0.5)
product(f32[60, 8], f32[16, 8].T)
one_file(f32[256])
means(f64[4])
by_buffer(f32[1000])
unbounded(f32[1000000])
fragile(f32[1000], f32[1000])
self_timed(f32[8])
transposed(f32[60, 8])
"""


def normal(*shape, dtype="f4"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


@pytest.fixture(scope="module")
def swept(module_project):
    calls = [f"programs.served_sets.{call}" for call in CALLS.strip().splitlines()]
    for name, (_, dtype, shapes) in HONEST.items():
        calls.append(f"programs.honest_sets.{name}({', '.join(f'{dtype}{[120, *shape]}' for shape in shapes)})")
    module_project.write("calls.txt", "\n".join(calls))
    module_project.sweep("--threads", "1")
    return module_project


@pytest.fixture(autouse=True)
def loaded(swept):
    cf.load(swept.path / "out")


def served_by(op, *args, **kwargs):
    return op.choice(*args, **kwargs).tunable


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_variant_wins_and_serves_its_whole_key(name):
    op, dtype, shapes = HONEST[name]
    for rows in (120, 65, 100, 128):
        assert served_by(op, *(normal(rows, *shape, dtype=numpy_dtype(dtype)) for shape in shapes)) == "fast"


def test_a_written_array_may_not_overlap_another():
    x, out = normal(1001), np.empty(1000, "f4")
    sets.shift(x[:-1], out)
    assert cf.stats()["hits"] == 1
    for source, target in ((x[:-1], x[:-1]), (x[1:], x[:-1])):
        want = np.roll(source, 1)
        sets.shift(source, target)
        assert np.array_equal(target, want)
    owner = normal(1000)
    assert served_by(sets.shift, owner, owner) == "default"
    assert "overlapping" in sets.shift.explain(owner, owner)
    assert cf.stats()["misses"] == 2


def test_a_call_that_was_swept_in_place_is_served_in_place_and_apart():
    x = normal(1001)
    assert served_by(sets.square, x[1:], x[1:]) == served_by(sets.square, x[1:], normal(1000)) == "direct"
    assert served_by(sets.square, x[1:], x[:-1]) == "default"


@pytest.mark.parametrize(
    ("op", "served"),
    [
        (sets.anywhere, [4, 16, 64, 128]),
        (sets.by_16, [16, 64, 128]),
        (sets.by_inputs, [64, 128]),
        (sets.by_option, [128]),
    ],
)
def test_a_choice_needs_the_alignment_that_it_was_verified_on_and_no_more(op, served):
    arrays = {offset: placed(normal(1000), offset) for offset in (128, 4, 16, 64)}
    assert sorted(offset for offset, x in arrays.items() if served_by(op, x) == "fast") == served
    assert all(np.array_equal(op(x), -x) for x in arrays.values())


def test_types_and_literals_must_be_those_that_were_swept_or_probed():
    x = normal(900)
    assert served_by(sets.offset, x, 0.5) == served_by(sets.offset, x, 2.0, eps=0.0) == "fast"
    for args in [
        (x.astype("f8"), 0.5),
        (x, 0.5, "subtract"),
        (x, 0.5, "add", 1.0),
        (x, 0.0),
        (x, 1e6),
        (x[:, None], 0.5),
    ]:
        assert served_by(sets.offset, *args) == "default"
    assert [served_by(sets.baked, x, by) for by in (0.5, 0.6)] == ["fast", "default"]


def test_arguments_by_name_are_the_same_as_by_position():
    x, w = normal(60, 8), normal(16, 8).T
    assert sets.product.choice(w=w, x=x).source == "call"
    assert np.allclose(sets.product(w=w, x=x), x @ w)  # though the winner has other names for them
    assert served_by(sets.product, w=np.ascontiguousarray(w), x=np.asfortranarray(x)) == "default"


def test_a_probe_counts_only_if_inputs_kept_its_shapes():
    assert [served_by(sets.one_file, normal(size)) for size in (256, 250)] == ["fast", "default"]


@pytest.mark.parametrize("writable", [[True, False, True], [False, True, False]])
def test_a_choice_that_takes_no_read_only_array_leaves_only_those_calls_to_the_default(writable):
    for is_writable in writable:
        x = normal(1000)
        x.flags.writeable = is_writable
        assert np.array_equal(sets.by_buffer(x), -x)
    assert served_by(sets.by_buffer, normal(1000)) == "fast"


def test_a_subclass_runs_the_default():
    masked = np.ma.masked_equal([1.0, 2, 3, -9999], -9999)
    assert (sets.means(masked.data), sets.means(masked)) == (masked.data.mean(), 2)
    assert served_by(sets.means, masked.data) == "fast"


def test_a_key_with_no_top_is_served_as_far_as_it_was_verified():
    assert [served_by(sets.unbounded, np.empty(n, "f4")) for n in (1, 2_000_000, 2_000_001)] == [
        "fast",
        "fast",
        "default",
    ]
    assert "verified from 1 to 2000000 where this call has 3000000" in sets.unbounded.explain(np.empty(3_000_000, "f4"))


def test_a_winner_that_fails_here_is_undone_and_passed_over_with_one_warning(monkeypatch):
    monkeypatch.setenv("COMPILER_IS_BROKEN", "1")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for size in (1000, 1000, 900):
            sets.fragile(total := np.ones(size, "f4"), np.ones(size, "f4"))
            assert set(total) == {2}
    assert ["CalledProcessError" in str(warning.message) for warning in heard] == [True]


def test_an_error_of_the_callers_is_not_held_against_the_winner():
    frozen = normal(1000)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        sets.fragile(frozen, frozen.copy())
    assert served_by(sets.fragile, normal(1000), normal(1000)) == "builds_itself"


def test_a_variant_may_report_its_own_time(swept):
    entry = swept.entries()["programs.served_sets.self_timed(f32[8])"]
    assert (entry["config"], entry["time_us"], entry["default_us"]) == ({"reported": 1.0}, 1e6, 3e6)
    assert sets.self_timed(np.ones(8, "f4"))[0] == -1


def test_a_miss_says_its_key_the_nearest_entry_and_what_differs(swept):
    assert [sets.anywhere.choice(normal(size)).source for size in (1000, 900, 100)] == ["call", "key", "default"]
    why = "its key is 128; the nearest entry is programs.served_sets.anywhere(f32[1000])"
    assert why in sets.anywhere.explain(normal(100))
    assert "that has the key 1024" in sets.anywhere.explain(normal(100))
    assert "(f32[_]) on numpy, and these are (f64[_]) on numpy" in sets.anywhere.explain(np.ones(1000))
    for size in (1000, 100, 100):
        sets.anywhere(normal(size))
    summary = cf.stats()["sets"]["anywhere"]
    assert (summary["hits"], [count for reason, count in summary["reasons"].items() if why in reason]) == (1, [2])
    cf.load(swept.path / "out", on_miss="error")
    with pytest.raises(cf.CacheMiss, match="its key is 128"):
        sets.anywhere(normal(100))


def test_a_new_size_in_a_key_decodes_no_entry_again(monkeypatch):
    sets.anywhere(normal(900))
    monkeypatch.setattr(Row, "entry", None)
    assert served_by(sets.anywhere, normal(901)) == "fast"


@pytest.mark.parametrize("rows", [60, 50])
def test_a_result_is_contiguous_if_it_was_with_no_cache(rows):
    x = normal(rows, 8)
    assert served_by(sets.transposed, x) == "strided"
    for _ in range(2):
        assert (result := sets.transposed(x)).flags.c_contiguous
        assert np.array_equal(result, 2 * x.T)
