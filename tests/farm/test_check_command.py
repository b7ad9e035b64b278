import json
import math
import random
import shutil
from xml.etree import ElementTree

import pytest

from cubefarm.measure.statistics import Result, verdict

OPS = """
import time
import cubefarm as cf
from settings import PAUSE

negate = cf.TunableSet("negate", reference=lambda x, label: -x)
double = cf.TunableSet("double", reference=lambda x: x * 2)

@negate.tunable
def paced(x, label):
    time.sleep(PAUSE)
    return -x

@double.tunable
def spare(x):
    time.sleep(0.002)
    return x * int(open("spare_factor").read())

@double.tunable
def outside(x):
    return x * int(open("factor").read())
"""
NEGATE = 'ops.negate(f32[8], "a|b <i>`")'


@pytest.fixture(scope="module")
def committed(module_project):
    module_project.write("ops.py", OPS)
    module_project.write("settings.py", "PAUSE = 0.001")
    module_project.write("factor", "2")
    module_project.write("spare_factor", "2")
    module_project.write("calls.txt", f"{NEGATE}\nops.double(f32[8])")
    module_project.sweep()
    module_project.run("git", "init", "-q")
    module_project.run("git", "add", ".")
    module_project.run("git", "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-qm", "Start")
    return module_project.path


@pytest.fixture
def checkout(committed, project):
    shutil.copytree(committed, project.path, dirs_exist_ok=True)
    return project


def results(checkout, *options, status):
    entries = json.loads(checkout.cubefarm("check", "out/tune.msgpack", *options, "--json", status=status).stdout)[
        "entries"
    ]
    return [(entry["tunable"], entry["result"]) for entry in entries]


def test_a_current_cache_passes(checkout):
    assert checkout.cubefarm("check", "out/tune.msgpack").stdout.endswith("Passed: 2 ok\n")


def test_a_stale_or_wrong_entry_fails(checkout):
    checkout.write("settings.py", "PAUSE = 0.002")
    checkout.write("factor", "3")
    assert results(checkout, status=1) == [("outside", "wrong"), ("paced", "stale")]


def test_a_wrong_fallback_fails(checkout):
    checkout.write("spare_factor", "3")
    assert "its fallback, spare: wrong" in checkout.cubefarm("check", "out/tune.msgpack", status=1).stdout


def test_a_slowdown_against_the_base_fails_in_every_format(checkout):
    checkout.write("settings.py", "PAUSE = 0.005")
    before = checkout.run("git", "status", "--porcelain").stdout
    files = {name: checkout.path / ".git" / name for name in ("markdown", "junit", "json")}
    options = [part for name, path in files.items() for part in (f"--{name}", path)]
    table = checkout.cubefarm(
        "check", "out/tune.msgpack", "--base", "HEAD", "--threshold", "50", *options, status=1
    ).stdout
    assert table.splitlines()[1].startswith("slower")
    assert checkout.run("git", "status", "--porcelain").stdout == before
    assert '`` ops.negate(f32[8], "a\\|b <i>`") ``' in files["markdown"].read_text()
    assert ElementTree.parse(files["junit"]).find("testcase[failure]").get("name").startswith(NEGATE)
    assert [entry["result"] for entry in json.loads(files["json"].read_text())["entries"]] == ["slower", "ok"]


def test_against_the_base_being_stale_is_no_failure_but_being_wrong_is(checkout):
    checkout.write("settings.py", "PAUSE = 0")
    checkout.edit("ops.py", "x * int", "x + int")
    assert results(checkout, "--base", "HEAD", status=1) == [("outside", "wrong"), ("paced", "faster")]


def test_without_a_reference_the_base_gives_the_right_answer(checkout):
    checkout.edit("ops.py", ", reference=lambda x: x * 2", "")
    checkout.edit("ops.py", "x * int", "x + int")
    assert results(checkout, "--base", "HEAD", "--threshold", "200", status=1)[0] == ("outside", "wrong")


def test_an_unknown_revision_is_bad_input(checkout):
    assert "no such revision" in checkout.cubefarm("check", "out/tune.msgpack", "--base=--help", status=2).stderr


def judged(slowdown, noise, rng):
    logs = []
    while len(logs) < 40:
        logs.append(math.log1p(slowdown) + rng.gauss(0, noise) + (rng.random() < 0.05) * rng.choice([-0.2, 0.2]))
        if len(logs) >= 5 and (result := verdict(logs, 0.05, 0.001)[0]) is not Result.INCONCLUSIVE:
            return result
    return Result.INCONCLUSIVE


def test_verdicts_hold_through_noise_and_unlucky_processes():
    rng = random.Random(0)
    assert Result.SLOWER not in {judged(0.0, noise, rng) for noise in (0.01, 0.03, 0.1) for _ in range(200)}
    assert sum(judged(0.1, 0.03, rng) is Result.SLOWER for _ in range(200)) >= 196
    assert sum(judged(0.05, 0.2, rng) is Result.INCONCLUSIVE for _ in range(50)) >= 40
