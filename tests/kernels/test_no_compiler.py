"""Production has no compiler: the calls of a key must all run on the binaries that one of them launches."""

import os
import subprocess
import sys

import numpy as np
import pytest

import cubejit as cj
import cubeops
from cubejit import observers

# Each line has calls with one key: their shapes, or for reduce a shape and an axis.
MATMULS = [
    [((5, 300), (300, 40)), ((8, 257), (257, 33)), ((1, 7, 511), (1, 511, 63))],
    [((3, 1, 70), (70, 90)), ((2, 2, 1, 99), (1, 99, 127))],
    [((1, 65), (4, 65, 127)), ((4, 1, 1, 99), (1, 3, 99, 99)), ((2, 2, 1, 70), (2, 1, 70, 70))],
    [((3000, 3), (3, 3)), ((2049, 4), (4, 3)), ((4096, 3), (3, 4))],
    [((40, 5001), (5001, 3)), ((63, 8191), (8191, 4))],
]
REDUCTIONS = [
    [((300, 20), 0), ((5, 508, 4), 1), ((2, 3, 400, 5), 2), ((300, 64), 0)],
    [((2, 2049), 1), ((1, 3, 400_001), 2), ((2, 2, 5001), 2)],
    [((100, 3), 1), ((256, 1), 1), ((9, 9, 15), 2)],
]


@pytest.mark.parametrize(
    ("tunables", "calls"),
    [(cubeops.matmul, [tuple(np.empty(shape, "f4") for shape in call) for call in calls]) for calls in MATMULS]
    + [(cubeops.reduce, [(np.empty(shape, "f4"), "argmax", axis) for shape, axis in calls]) for calls in REDUCTIONS],
)
def test_calls_with_one_key_launch_the_same_programs(five_threads, monkeypatch, tunables, calls):
    launched = set()
    monkeypatch.setattr(cj.Launch, "run", lambda launch, tensors: launched.add(launch.program("cpu", *tensors).digest))
    monkeypatch.setattr(observers, "current", cj.Observer())
    assert len({tunables.key_text(args, {}) for args in calls}) == 1
    for tunable in (each for each in tunables.tunables.values() if each.device == "cpu" and not each.exact):
        found = set()
        for args in calls:
            launched.clear()
            try:
                tunable.bound(tunable.default)(*args)
                found.add(frozenset(launched))
            except cj.Unsupported:
                pass
        assert len(found) <= 1 and all(found), tunable.name
        assert found or tunable.name != "cpu_default"


CALLS = """
cubeops.matmul(f32[3, 1, 70], f32[70, 90])
cubeops.matmul(f32[4, 1, 70], f32[1, 70, 90])
cubeops.matmul(f32[2, 2, 1, 70], f32[1, 1, 70, 90])
cubeops.reduce(f32[300, 48], "argmax", -2)
cubeops.reduce(f32[3, 300, 8], "argmax", -2)
cubeops.reduce(f32[8, 2, 300, 2], "argmax", -2)
"""
APP = """
import numpy as np, pytest, warnings, cubefarm as cf, cubeops

rng = np.random.default_rng(0)
random = lambda *shape: rng.integers(-3, 4, shape).astype("f4")
warnings.simplefilter("error")
cf.load("out/tune.msgpack", on_miss="error")
for _ in range(20):
    k, n, length, outputs = rng.integers((65, 65, 65, 6), (128, 128, 128, 11))
    for left, right in ((3,), ()), ((4,), (1,)), ((2, 2), (1, 1)):
        a, b = random(*left, 1, k), random(*right, k, n)
        assert (cubeops.matmul(a, b) == a @ b).all()
    for x in random(4 * length, 6 * outputs), random(3, 4 * length, outputs), random(outputs, 2, 4 * length, 2):
        assert (cubeops.reduce(x, "argmax", -2) == x.argmax(-2)).all()

cf.load("out/tune.msgpack")
with pytest.warns(UserWarning, match="install g"):
    assert (cubeops.matmul(b[0, 0].T, b[0, 0]) == b[0, 0].T @ b[0, 0]).all()
    assert (cubeops.reduce(x, "sum", 0) == x.sum(0)).all()
"""


def test_an_app_runs_on_the_shipped_binaries_and_else_on_numpy(tmp_path):
    (tmp_path / "calls.txt").write_text(CALLS)
    others = {name for each in (cubeops.matmul, cubeops.reduce) for name in each.tunables} - {"cpu_default"}
    sweep = ["sweep", "calls.txt", "--out=out", "--device=cpu", *(f"--skip={name}" for name in others)]
    subprocess.run([sys.executable, "-m", "cubefarm", *sweep], cwd=tmp_path, check=True)
    bare = os.environ | {"PATH": "", "CXX": "", "CUBEJIT_CACHE_DIR": str(tmp_path / "empty")}
    subprocess.run([sys.executable, "-c", APP], cwd=tmp_path, env=bare, check=True)
