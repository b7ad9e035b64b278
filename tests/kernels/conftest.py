import numpy as np
import pytest

import cubejit as cj
from cubejit import arrays, observers
from cubejit.cpu import host


@pytest.fixture(params=["cpu", "cuda families on the cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def results(request):
    """Each tunable's result for a call, by variant. It takes the last config of each, or on a GPU all of them.

    The CPU declines the CUDA kernels that need a GPU's own operations.
    """
    kind, on_gpu = request.param.split()[0], request.param == "cuda"

    def run(tunables, *args, every_config=on_gpu, **kwargs):
        found, args = {}, [_on_gpu(arg) if on_gpu and arrays.library(arg) else arg for arg in args]
        for name, tunable in tunables.tunables.items():
            for config in list(tunable.space)[0 if every_config else -1 :] if tunable.device in (kind, None) else []:
                try:
                    result = tunable.bound(config)(*args, **kwargs)
                    found[f"{name} {config}"] = result.get() if on_gpu else result
                except cj.Unsupported:
                    assert not name.endswith("default") or kind != request.param
        return found

    return run


@pytest.fixture
def on_gpu():
    return _on_gpu


def _on_gpu(array):
    """A copy with the same strides."""
    import cupy

    owner = array if array.base is None else array.base
    memory = cupy.asarray(owner.ravel("K").view("u1")).data
    dtype = np.uint8 if array.itemsize == 1 else array.dtype  # CuPy can only view memory as a minifloat
    placed = cupy.ndarray(array.shape, dtype, memory + (array.ctypes.data - owner.ctypes.data), array.strides)
    return placed.view(array.dtype) if array.itemsize == 1 else placed


@pytest.fixture
def cubins(monkeypatch):
    """Makes each launch compile for three architectures in place of running. Returns the images by architecture."""
    images = {}

    def compile_for_all(launch, tensors):
        for target in ("sm_80", "sm_90a", "sm_120a"):
            binary = cj.binary_for(launch.program(target, *tensors))
            assert " 0 bytes spill stores" in binary.log
            images.setdefault(target, []).append(binary.image)

    monkeypatch.setattr(cj.Launch, "run", compile_for_all)
    monkeypatch.setattr(observers, "current", cj.Observer())
    return images


@pytest.fixture
def five_threads():
    token = host.thread_limit.set(5)
    yield
    host.thread_limit.reset(token)


@pytest.fixture
def random():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype="f4": (rng.standard_normal(shape) * (1 if np.dtype(dtype).kind in "fV" else 40)).astype(
        dtype
    )
