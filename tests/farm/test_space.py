import itertools
import subprocess
import sys

import numpy as np
import pytest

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
        Space(dict.fromkeys("abcdefgh", range(10)))
    with pytest.raises(ValueError, match="takes blok"):
        Space(GRID, (["blok"], bool))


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
