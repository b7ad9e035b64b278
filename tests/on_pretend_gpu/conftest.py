"""These tests need a process of their own, with the pretend GPU. tests/test_on_pretend_gpu.py starts it.

To run some by hand: PYTHONPATH=tests/pretend_gpu pytest tests/on_pretend_gpu -k NAME
"""

import sys
from importlib.util import find_spec

import pytest

import cubefarm as cf
from cubefarm.backends import backend_named
from cubefarm.calls.parse import parse_call
from cubefarm.measure.bench import Bench
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.measure.monitor import Monitor

if not find_spec("pretend"):
    collect_ignore_glob = ["*"]


@pytest.fixture
def log():
    """All that the test queues on the GPU, or waits for, in order."""
    from pretend import gpu

    gpu.synchronize()
    with gpu.logging() as log:
        yield log


@pytest.fixture
def bench_for():
    """Gives a bench for a set, and the id of a solved case of these arguments."""

    def make(op, arguments, library="cupy", **changes):
        backend = backend_named("cuda")
        bench = Bench(backend, backend.identify(), lambda call: (op, GeneratedInputs(op, backend)), Monitor(), 1 << 26)
        case = CaseId(parse_call(f"m.op({arguments}).on(arrays={library!r})"), **changes)
        bench.solve(case, None, True)
        return bench, case

    return make


@pytest.fixture(autouse=True)
def no_cache_left_loaded():
    yield
    cf.load(None)


@pytest.fixture
def torch_on_gpu(monkeypatch):
    """PyTorch with its tensors on the pretend GPU, in a process that seems to have no CuPy."""
    torch = pytest.importorskip("torch")
    from pretend import pytorch

    pytorch.install(monkeypatch)
    monkeypatch.setattr("cubefarm.backends.arrays.cupy_arrays.cupy", None)
    monkeypatch.delitem(sys.modules, "cupy")
    yield torch
    assert "cupy" not in sys.modules
