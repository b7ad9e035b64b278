import copy
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cubejit as cj
from cubejit.cuda import driver
from cubejit.simulator.launcher import Simulation

GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def on_cpu(kernel, *args, target=None, **options):
    kernel.launch(*args, **options)


def in_simulator(kernel, *args, target="sm_75", **options):
    with cj.simulate(target):
        kernel.launch(*args, **options)


def on_gpu(kernel, *args, target="sm_75", **options):
    import cupy

    ours, copies = driver.target(0), []
    if cj.target_named(ours).sm < cj.target_named(target).sm or (target[-1] == "a" and ours != target):
        pytest.skip(f"needs {target}")

    def moved(arg):
        if isinstance(arg, np.ndarray):
            copies.append((arg, cupy.asarray(arg)))
            return copies[-1][1]
        if isinstance(arg, cj.TensorMap):
            arg = copy.copy(arg)
            arg.array = moved(arg.array)
        if isinstance(arg, (list, tuple)):
            return getattr(arg, "_make", type(arg))(map(moved, arg))
        return arg

    kernel.launch(*map(moved, args), **options)
    for array, on_device in copies:
        array[...] = on_device.get()


@pytest.fixture(autouse=True)
def cubin_for_each_simulation(monkeypatch):
    """Whatever is simulated must also assemble. That leaves its .cu in the binary cache."""
    prepare = Simulation.__init__

    def prepare_and_compile(simulation, *args):
        prepare(simulation, *args)
        assert cj.binary_for(simulation.kernel.program).image.startswith(b"\x7fELF")

    monkeypatch.setattr(Simulation, "__init__", prepare_and_compile)


LAUNCHERS = {"cpu": on_cpu, "simulator": in_simulator, "cuda": on_gpu}


@pytest.fixture(params=["cpu", "simulator", GPU])
def launch(request):
    """Launches on NumPy arrays, or on their copies on a GPU. `target` is the lowest architecture that will do."""
    return LAUNCHERS[request.param]


@pytest.fixture(params=["simulator", GPU])
def cuda(request):
    """`launch`, for what the CPU lacks."""
    return LAUNCHERS[request.param]


@pytest.fixture(scope="session")
def example():
    """Loads a file of examples/."""
    return lambda name: SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / name)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, and returns what it prints."""

    def run(text, name="script.py", **environment):
        (path := tmp_path / name).write_text(text)
        done = subprocess.run(
            [sys.executable, path], env=os.environ | environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
