"""The families on targets that this machine is not."""

import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import cubejit as cj
import cubeops
from cubejit.cpu import host


def test_every_cuda_family_compiles(cubins, random):
    calls = [(cubeops.matmul, (random(40, 40, dtype="f2"), random(40, 40, dtype="f2").T))]
    calls += [(cubeops.reduce, (random(40, 40), op, 1)) for op in ("sum", "argmax")]
    families = [
        (each, args) for tunables, args in calls for each in tunables.tunables.values() if each.device == "cuda"
    ]
    for tunable, args in families:
        tunable.bound(list(tunable.space)[-1])(*args)
    assert [len(cubins[target]) for target in ("sm_80", "sm_90a", "sm_120a")] == [len(families)] * 3


def simulated(tunables, every_config, *args):
    """The result of each CUDA variant that takes the call, by name."""
    results = {}
    with cj.simulate("sm_90a"):
        for name, tunable in tunables.tunables.items():
            for config in list(tunable.space)[0 if every_config else -1 :] if tunable.device == "cuda" else []:
                with suppress(cj.Unsupported):
                    results[f"{name} {config}"] = tunable.bound(config)(*args)
    return results


def variants_of(tunables):
    cuda = {name: tunable for name, tunable in tunables.tunables.items() if tunable.device == "cuda"}
    return {f"{name} {config}" for name, tunable in cuda.items() for config in tunable.space}


CONFIGS = pytest.mark.parametrize("every_config", [False, pytest.param(True, marks=pytest.mark.slow)])


@CONFIGS
def test_cuda_matmuls_are_right_in_the_simulator(random, every_config):
    calls = [(random(131, 75, dtype="f2"), random(67, 75, dtype="f2").T)]
    calls += [
        (random(2, 41, 9).mT, random(41, 133)),
        (random(1, 33, dtype="i1"), random(33, 5, dtype="i1")),
    ] * every_config
    ran = set()
    for a, b in calls:
        for name, got in simulated(cubeops.matmul, every_config, a, b).items():
            np.testing.assert_allclose(got, cubeops.matmul.reference(a, b), rtol=2e-3, atol=2e-3, err_msg=name)
            ran.add(name)
    assert ran == variants_of(cubeops.matmul) if every_config else ran


@CONFIGS
def test_cuda_reductions_are_right_in_the_simulator(random, every_config):
    calls = [(random(7, 1100), "sum", 1)]
    calls += [(random(3, 301, 5, dtype="f2"), "argmax", 1), (random(37, 136, dtype="i2"), "min", 1)] * every_config
    ran = set()
    for x, op, axis in calls:
        for name, got in simulated(cubeops.reduce, every_config, x, op, axis).items():
            np.testing.assert_allclose(got, getattr(x, op)(axis), rtol=1e-4, atol=1e-4, err_msg=name)
            ran.add(name)
    assert ran == variants_of(cubeops.reduce) if every_config else ran


NARROWER = """
import sys
from cubejit.cpu import host
host.instruction_sets = lambda: frozenset(sys.argv[1:])
import numpy as np, cubeops

x = np.random.default_rng(0).integers(-3, 4, (77, 131)).astype("f4")
for a, b in (x[:37], x.T), (x[:3], x.T), (x[:9, :77].astype("f2"), x):
    assert (cubeops.matmul(a, b) == a @ b).all()
for op, axis in ("sum", 1), ("argmax", 1), ("argmin", 0):
    assert (cubeops.reduce(x, op, axis) == getattr(x, op)(axis)).all()
"""


@pytest.mark.parametrize("features", [("sse2", "avx2", "f16c", "fma"), ()], ids=["avx2", "plain 128-bit lines"])
def test_narrower_processors(features):
    if not set(features) <= host.instruction_sets():
        pytest.skip("needs AVX2")
    compiler = "g++ -mno-avx512f" if "avx512f" in host.instruction_sets() else "g++"
    subprocess.run([sys.executable, "-c", NARROWER, *features], env=os.environ | {"CXX": compiler}, check=True)
