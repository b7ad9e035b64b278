import numpy as np
import pytest

import cubejit as cj
from cubejit import arrays
from cubejit.cpu import host


@pytest.fixture(params=["cpu", "cuda families on the cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def results(request):
    """Each tunable's result for a call, by variant. It takes the last config of each, or on a GPU all of them.

    The CPU declines the CUDA kernels that need a GPU's own operations. Some family besides the default must run.
    """
    kind, on_gpu = request.param.split()[0], request.param == "cuda"

    def run(tunables, *args, every_config=on_gpu, **kwargs):
        found, args = {}, [_on_gpu(arg) if on_gpu and arrays.library(arg) else arg for arg in args]
        for name, tunable in tunables.tunables.items():
            if tunable.device not in (kind, None):
                continue
            configs = list(tunable.space)
            for config in configs if every_config else configs[-1:]:
                try:
                    result = tunable.bound(config)(*args, **kwargs)
                except cj.Unsupported:
                    continue
                found[f"{name} {config}"] = result.get() if on_gpu else result
        ran = {variant.split()[0] for variant in found}
        assert ran - {"vendor", f"{kind}_default"}
        assert f"{kind}_default" in ran or kind != request.param
        return found

    return run


@pytest.fixture
def by_default(monkeypatch):
    """Runs a call on `cpu_default`. Returns the result, and each kernel that was bound with its arguments, by name.

    The fields of a struct count as arguments, so a test can assert that the path which it names was taken.
    """
    bind, kernels = cj.Kernel.bind, {}

    def flattened(arguments):
        found = dict(arguments)
        for value in arguments.values():
            if hasattr(value, "_asdict"):
                found = flattened(value._asdict()) | found
        return found

    def noting(kernel, **arguments):
        kernels[kernel.__name__] = flattened(arguments)
        return bind(kernel, **arguments)

    def run(tunables, *args):
        kernels.clear()
        return tunables.tunables["cpu_default"].bound({})(*args), dict(kernels)

    monkeypatch.setattr(cj.Kernel, "bind", noting)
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

    def compile_for_all(launch, *tensors):
        for target in ("sm_80", "sm_90a", "sm_120a"):
            binary = cj.binary_for(launch.program(target, *tensors))
            assert " 0 bytes spill stores" in binary.log
            images.setdefault(target, []).append(binary.image)

    monkeypatch.setattr(cj.Launch, "__call__", compile_for_all)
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
