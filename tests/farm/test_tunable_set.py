import enum
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import cubefarm as cf
from cubefarm.calls.keys import stable_text


@pytest.mark.parametrize(
    ("n", "options", "anchored"),
    [
        (0, {}, 0),
        (1, {}, 1),
        (513, {}, 1024),
        (2**29, {}, 2**29),
        (125, {"base": 5}, 125),
        (0, {"min": 16}, 16),
        (5000, {"max": 4096}, 4096),
        (100, {"min": 16, "max": 8}, 16),
    ],
)
def test_anchor(n, options, anchored):
    assert cf.anchor(n, **options) == anchored


def test_the_first_tunable_that_accepts_is_the_default():
    op = cf.TunableSet("op")

    @op.tunable(space={"block": [64, 8, 4], "rows": [4, 1]}, where=lambda rows, block: block * rows <= 16)
    def blocked(x, *, block, rows):
        if len(x) % block:
            raise cf.Unsupported("needs whole blocks")
        return block, rows

    @op.tunable(device="cuda")
    def elsewhere(x):
        return "gpu"

    @op.tunable(space=[{"way": "a"}, {"way": "b"}], default={"way": "b"})
    def odd(x, **config):
        if len(x) % 2 == 0:
            raise cf.Unsupported("needs an odd length")
        return config

    assert op(np.zeros(16)) == (8, 1)
    assert op(np.zeros(3)) == {"way": "b"}
    assert op.choice(np.zeros(16)) == ("blocked", {"block": 8, "rows": 1}, False)
    assert blocked(np.zeros(4), block=4, rows=1) == (4, 1)
    with pytest.raises(cf.Unsupported, match=r"(?s)needs whole blocks.*needs an odd length"):
        op(np.zeros(2))


def test_other_errors_and_objects_pass_through():
    op, thing = cf.TunableSet("op"), object()
    op.tunable(lambda x, self=None: x.missing if self is None else (x, self), name="only")
    assert op(thing, self=[{1: thing}]) == (thing, [{1: thing}])
    with pytest.raises(AttributeError):
        op(thing)


def test_a_space_may_hold_any_value():
    op = cf.TunableSet("op")
    steps = [lambda x: x + 1, lambda x: x + 2]
    space = {"step": steps, "dtype": [np.float16], "tile": [[2, 4]], "flag": [True, 1]}
    op.tunable(lambda **config: config, name="any", space=space, where=lambda step: step(0) == 2)
    assert op() == {"step": steps[1], "dtype": np.float16, "tile": [2, 4], "flag": True}
    assert len(op.tunables["any"].space) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"space": {"blok": [1]}}, "its space has blok, but the function does not; did you mean block"),
        ({"space": {"block": 4}}, "block needs a list of values"),
        ({"space": {"block": []}}, "block needs a list of values"),
        ({"space": [4]}, "a list of dicts"),
        ({"space": {"block": [1]}, "where": lambda blocks: True}, "`where` has blocks"),
        ({"space": {"block": [1]}, "default": {"Block": 1}}, "`default` has Block.*did you mean block"),
        ({"device": "gpu"}, '"cpu" or "cuda"'),
        ({"name": "taken"}, "a name of its own"),
    ],
)
def test_a_bad_declaration_names_its_cause(options, cause):
    op = cf.TunableSet("op")
    op.tunable(print, name="taken")
    with pytest.raises(ValueError, match=cause):
        op.tunable(**options)(lambda x, block=1: x)


def test_a_cell_that_runs_again_replaces_its_tunable():
    op = cf.TunableSet("op")
    namespace = {"__name__": "notebook", "op": op}

    def run(cell):
        exec(compile(cell, f"<cell {hash(cell)}>", "exec"), namespace)  # Jupyter names a cell by its text

    run("@op.tunable\ndef first(): return 1\n@op.tunable\ndef second(): return 2")
    assert op() == 1
    for _ in range(2):
        run("@op.tunable\ndef first(): return 3")
        assert op() == 3 and list(op.tunables) == ["first", "second"]
    for _ in range(2):
        run("op.tunable(abs)")
    run("op.tunable(lambda: 4)")
    for clash in "for n in 1, 2:\n    op.tunable(lambda: n, name='looped')", "op.tunable(lambda: 5)":
        with pytest.raises(ValueError, match="a name of its own"):
            run(clash)


def test_keys_read_the_same_from_any_library():
    class Kind(enum.Enum):
        ROW = 1

    class Inner(NamedTuple):
        kind: Kind

    @dataclass(frozen=True)
    class Key:
        inner: Inner
        sizes: tuple

    assert stable_text(Key(Inner(Kind.ROW), (np.int64(2), np.dtype("f4")))) == "(inner=(kind=ROW), sizes=(2, f32))"
    with pytest.raises(TypeError, match="no stable text"):
        stable_text(object())
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    assert stable_text((torch.float32, torch.Size([2, 3]))) == stable_text((np.float32, (2, 3)))


def test_importing_loads_neither_ray_nor_the_search_nor_cuda(project):
    result = project.python("import sys, cubefarm, cubeops; print(*sys.modules)")
    assert not {"ray", "cubefarm.search", "cuda", "cupy", "torch"} & set(result.stdout.split())


def test_a_misspelt_option_names_the_right_one():
    with pytest.raises(TypeError, match="did you mean reference"):
        cf.TunableSet("op", refrence=abs)
    with pytest.raises(TypeError, match="did you mean space"):
        cf.TunableSet("op").tunable(spaces={})


def test_a_huge_range_is_refused_without_being_listed():
    op = cf.TunableSet("op")
    op.tunable(lambda n: n, name="any", space={"n": range(10**12)})
    assert op() == 0
    with pytest.raises(ValueError, match="the limit is"):
        len(op.tunables["any"].space)


def test_a_plan_or_a_refusal_is_made_once_for_like_calls():
    op, planned = cf.TunableSet("op"), []

    @op.tunable(space={"scale": [3]}, plans=True)
    def even(x, scale):
        planned.append(size := len(x))
        if size % 2:
            raise cf.Unsupported("odd")
        return lambda x: x.sum() * scale + size

    op.tunable(lambda x: -1, name="other")
    assert [op(np.full(size, value)) for value in (1, 2) for size in (2, 3, 4)] == [8, -1, 16, 14, -1, 28]
    assert planned == [2, 3, 4]


def test_a_plan_is_not_shared_between_objects():
    op = cf.TunableSet("op")
    op.tunable(lambda x, activation: lambda x, _: activation(x), name="planned", plans=True)
    assert [op(4.0, activation) for activation in (np.sqrt, np.square)] == [2, 16]


def test_declaring_a_tunable_exact_makes_its_entries_stale():
    general, exact = cf.TunableSet("op"), cf.TunableSet("op")
    general.tunable(abs)
    exact.tunable(abs, exact=True)
    assert general.fingerprint("abs") != exact.fingerprint("abs")


def test_when_an_exact_variant_wins_on_a_miss_the_next_serves_its_key():
    op = cf.TunableSet("op", key=lambda x: cf.anchor(len(x)))
    op.tunable(lambda x: time.sleep(0.002) or -x, name="general")
    op.tunable(lambda x: -x, name="fitted", exact=True)
    cf.load(None, on_miss="tune")
    try:
        op(np.ones(8))
        assert [op.choice(np.ones(size)) for size in (8, 7)] == [("fitted", {}, True), ("general", {}, True)]
    finally:
        cf.load(None)
