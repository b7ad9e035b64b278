import itertools
import random
import subprocess
import sys

import numpy as np
import pytest

import cubefarm as cf
from cubefarm.space import Space

GRID = {"block": [256, 128, 64], "mode": ["a", None], "rows": [4, 2, 1]}
RULE = (("rows", "block"), lambda rows, block: block // rows == 64 and block < 256)
PRODUCT = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
ALLOWED = [config for config in PRODUCT if RULE[1](config["rows"], config["block"])]


@pytest.mark.parametrize("description", [GRID, PRODUCT])
def test_a_space_is_its_allowed_configs_in_order(description):
    space = Space(description, RULE)
    assert space.first() == ALLOWED[0]
    assert [config for config in PRODUCT if config in space] == ALLOWED
    assert list(space) == ALLOWED
    assert [config for config in PRODUCT if config in space] == ALLOWED  # now from the enumeration
    assert [space.index(config) for config in ALLOWED] == list(range(len(ALLOWED)))
    assert (space[-1], space[1:3]) == (ALLOWED[-1], ALLOWED[1:3])
    with pytest.raises(ValueError, match="not in the space"):
        space.index(PRODUCT[0])


def test_the_rule_sees_only_its_parameters_and_only_when_needed():
    seen = []
    space = Space({"a": range(100), "b": range(100), "c": [1, 2, 3]}, (["c"], lambda c: seen.append(c) or c > 1))
    assert seen == []
    assert space.first() == {"a": 0, "b": 0, "c": 2}
    assert {"a": 5, "b": 5, "c": 3} in space
    assert seen == [1, 2, 3]
    assert len(space) == 20_000
    assert seen == [1, 2, 3] * 2


@pytest.mark.parametrize("config", [{}, {"a": 3}, {"a": 1, "b": 1}, {"a": True}, {"a": 1.0}, "a"])
@pytest.mark.parametrize("description", [{"a": [1, 2]}, [{"a": 1}, {"a": 2}]])
def test_near_misses_are_not_members(description, config):
    space = Space(description)
    assert config not in space
    assert len(space) == 2
    assert config not in space


def test_equal_values_of_different_types_stay_apart_and_duplicates_collapse():
    distinct = [True, 1, 1.0, (1,), (True,), "1", None, float("nan")]
    for space in Space({"x": distinct * 2}), Space([{"x": value} for value in distinct * 2]):
        assert [repr(config["x"]) for config in space] == list(map(repr, distinct))
        assert space.index({"x": np.int64(1)}) == 1
        assert space.index({"x": [1]}) == 3  # as a journal returns it


def test_listed_configs_may_have_different_keys():
    configs = [{"a": 2}, {"b": None}, {}, {"a": 1, "b": None}]
    space = Space(configs, (["a"], lambda a: a > 1))
    assert list(space) == configs[:3]
    assert [space.index(config) for config in configs[:3]] == [0, 1, 2]


@pytest.mark.parametrize("description", [[{}], [{}, {}], {}])
def test_a_tunable_without_parameters_has_one_config(description):
    space = Space(description)
    assert (space.first(), list(space), space.index({})) == ({}, [{}], 0)


@pytest.mark.parametrize("space", [Space([]), Space({"a": [1], "b": []}), Space({"a": [1]}, (["a"], lambda a: False))])
def test_a_space_may_be_empty(space):
    assert (space.first(), len(space), {"a": 1} in space) == (None, 0, False)
    assert space.digest() == Space([]).digest()


def test_a_parameter_may_have_more_values_than_a_byte_holds():
    space = Space({"a": range(3), "b": range(1000)})
    assert all(space.index(space[row]) == row for row in range(0, 3000, 7))


def test_bad_descriptions_are_refused_at_once():
    with pytest.raises(ValueError, match=r"100,000,000 .* 20,000,000"):
        len(Space(dict.fromkeys("abcdefgh", range(10))))
    with pytest.raises(ValueError, match=r"1,000,000,000 .* a list of predicates"):
        len(Space(dict.fromkeys("abc", range(1000)), ("abc", max)))
    with pytest.raises(ValueError, match="takes blok"):
        Space(GRID, (["blok"], bool))


@pytest.mark.parametrize("seed", range(40))
def test_several_rules_allow_what_a_filter_of_the_product_does(seed):
    rng = random.Random(seed)
    grid = {name: rng.sample(range(9), rng.randint(1, 4)) for name in "abcde"}

    def rule(salt):
        return rng.sample("abcde", rng.randint(0, 3)), lambda *values: hash((salt, *values)) % 5

    rules = [rule(rng.randrange(99)) for _ in range(rng.randint(1, 5))]
    product = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    allowed = [config for config in product if all(test(*map(config.get, names)) for names, test in rules)]
    space = Space(grid, rules)
    assert space.first() == next(iter(allowed), None)
    assert [config for config in product if config in space] == allowed == list(space)
    assert list(map(space.index, allowed)) == list(range(len(allowed)))


def test_a_list_of_predicates_prunes_a_product_that_could_not_be_listed():
    op, names = cf.TunableSet("op"), "abcdefghijkl"
    where = [
        lambda a: a > 0,
        lambda k, a: k % a == 0 and k // a == 9,  # it fails if it sees what the first refused
        lambda b, c, d: b == c == d,
        lambda e, f, g, h: e == f == g == h,
        lambda h, i, j: i + j == 9 and h < 10,
    ]
    op.tunable(lambda x, **config: config, name="t", space=dict.fromkeys(names, range(10)), where=where)
    assert op(0) == dict.fromkeys(names, 0) | {"a": 1, "j": 9, "k": 9}
    assert len(op.tunables["t"].space) == 10**4


def test_an_untuned_call_never_searches_a_huge_space_that_it_need_not():
    op, asked = cf.TunableSet("op"), []
    huge = {"space": dict.fromkeys("ab", range(10**12)), "where": lambda a, b: asked.append(a)}
    op.tunable(lambda x, a, b: a + b, name="stated", default={"b": 5, "a": 10**11}, **huge)
    assert op(0) == 10**11 + 5
    assert not asked


def test_the_digest_depends_on_the_allowed_configs_alone():
    assert Space(GRID, RULE).digest() == Space(ALLOWED[::-1]).digest() != Space(GRID).digest()
    others = [
        [{"a": 1, "b": 1}, {"a": 2, "b": 2}],
        [{"a": 1, "b": 2}, {"a": 2, "b": 1}],
        *([{"a": value}] for value in (1, True, 1.0, None)),
        [{}],
    ]
    assert len({Space(configs).digest() for configs in others}) == len(others)


def test_another_process_gets_the_same_digest_without_loading_the_search():
    program = f"import sys, cubefarm.space as s; print(s.Space({GRID}).digest(), 'cubefarm.search' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        Space(GRID).digest(),
        "False",
    ]
