"""`cubefarm run` on programs without Triton, and sweeps of the values that it records."""

import signal
import sys

import pytest

from cubefarm.calls.parse import parse_call
from cubefarm.runtime.spread import MOST_CALLS, Spread
from cubefarm.store.outcomes import Status

OPS = """
from dataclasses import dataclass
import numpy as np
import cubefarm as cf

find = cf.TunableSet("find", reference=lambda table, order, x: order[np.searchsorted(table, x)])

@find.tunable
def counting(table, order, x):
    return order[(table < x[:, None]).sum(1)]  # right only on a sorted table

@find.tunable
def skipping_the_order(table, order, x):
    return np.searchsorted(table, x)

@dataclass
class Weights:
    values: np.ndarray

scale = cf.TunableSet("scale", reference=lambda w, x: w.values * x, key=lambda w, x: len(w.values))
scale.tunable(lambda w, x: x * w.values, name="plain")
"""
APP = """
import numpy as np
from ops import Weights, find, scale

rng = np.random.default_rng()
table = np.linspace(0, 1, 50)
calls = [(find, table, rng.permutation(50), rng.random(30))]
calls += [(scale, Weights(rng.random(size)), np.ones(8)) for size in (1, 8)]
for op, *arguments in calls:
    op(*arguments)
    print(op.choice(*arguments).source)
"""


def run(project, *arguments, **options):
    return project.cubefarm("run", "--record", "calls.txt", "--", *arguments, **options)


@pytest.fixture(scope="module")
def recorded(module_project):
    module_project.write("ops.py", OPS)
    module_project.write("app.py", APP)
    module_project.first = run(module_project, "sh", "-c", f"{sys.executable} app.py & {sys.executable} app.py; wait")
    module_project.sweep("--exhaustive")
    return module_project


def test_processes_share_one_recording_and_say_where_the_values_are(recorded):
    assert len((recorded.path / "calls.txt").read_text().splitlines()) == 3
    assert recorded.first.stderr.count("calls.txt.values") == 1


def test_a_set_is_checked_on_its_recorded_values(recorded):
    statuses = {outcome.tunable: outcome.status for _, outcome in recorded.outcomes()}
    assert statuses == {"counting": Status.OK, "skipping_the_order": Status.WRONG, "plain": Status.OK}


def test_the_cache_serves_objects_by_their_key(recorded):
    result = recorded.cubefarm("run", "--cache", "out", "--record", "missed.txt", sys.executable, "app.py")
    assert result.stdout.split() == ["call"] * 3
    assert not (recorded.path / "missed.txt").exists()


def test_without_run_a_recording_keeps_shapes_alone(recorded):
    recorded.run(sys.executable, "app.py", CUBEFARM_RECORD="shapes.txt")
    assert "values" not in (recorded.path / "shapes.txt").read_text()
    assert not (recorded.path / "shapes.txt.values").exists()


def test_a_sweep_names_values_that_are_missing(recorded, project):
    project.write("ops.py", OPS)
    project.write("calls.txt", (recorded.path / "calls.txt").read_text())
    assert "calls.txt:1: the recorded values" in project.sweep(status=2).stderr


def test_the_output_and_the_status_are_the_commands(project):
    result = run(project, "sh", "-c", "echo out; echo error >&2; exit 7", status=7)
    assert (result.stdout, result.stderr) == ("out\n", "error\n")
    run(project, "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


def test_a_process_without_triton_imports_nothing_and_keeps_its_own_sitecustomize(project):
    project.write("site/sitecustomize.py", "MARK = 'mine'")
    code = "import sys, sitecustomize; print(sitecustomize.MARK, sys.path, sorted(sys.modules))"
    plain = project.python(code, PYTHONPATH="site").stdout
    assert run(project, sys.executable, "-c", code, PYTHONPATH="site").stdout == plain


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("true", 2, "--record FILE, --cache CACHE, or both"),
        ("--cache nowhere true", 2, "nowhere"),
        ("--record train.py true", 2, "such as calls.txt"),
        ("--record calls.txt python -I app.py", 2, "nothing can attach"),
        ("--record calls.txt app.py", 127, "python app.py"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(project, arguments, status, message):
    assert message in project.cubefarm("run", *arguments.split(), status=status).stderr


@pytest.mark.parametrize("lengths", [range(1, 20_000, 7), range(20_000, 0, -7)])
def test_a_long_run_keeps_a_spread_of_lengths(lengths):
    spread, taken, call = Spread(), [], parse_call("m.op(f32[8, 64], 8)")
    for length in lengths:
        if spread.wants(each := call.with_numbers((length, 64, length))):
            spread.add(each)
            taken.append(length)
    assert len(taken) <= MOST_CALLS
    assert all(any(other / 4 <= length <= other * 4 for other in taken) for length in lengths)
