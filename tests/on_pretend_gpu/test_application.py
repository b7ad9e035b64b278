"""An application on a GPU: tuning on a miss, and warming up."""

import sys
import warnings

import cupy
import numpy as np
import pytest
from pretend import gpu, runtime

import cubefarm as cf
import cubeops
from cubefarm.backends import backend_named
from cubefarm.runtime import state
from cubefarm.store.cache import Cache
from cubejit import MissingToolchain
from cubejit.arrays import current_stream
from cubejit.cuda import driver
from cubejit.dtypes import numpy_dtype


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings(action="error"):
        yield


def doubling():
    op = cf.TunableSet("double", reference=lambda x: x * 2)

    @op.tunable
    def slow(x):
        gpu.later(current_stream(x), lambda: 0.1)
        return x + x

    @op.tunable
    def quick(x):
        return x + x

    @op.tunable
    def wrong(x):
        return x + 1

    return op


def test_tuning_on_a_miss_stays_on_the_callers_stream_and_gives_its_memory_back(log):
    op, pool = doubling(), cupy.get_default_memory_pool()
    cf.load(None, on_miss="tune")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(np.arange(900, dtype=np.float32))
        backend_named("cuda").release_memory()
        before = pool.total_bytes()
        op(x)
        assert op.choice(x).tunable == "quick"
    assert {work.stream for work in log} == {stream.ptr, None}
    assert pool.total_bytes() - before < gpu.L2_BYTES


def test_tuning_on_a_miss_uses_pytorchs_stream_and_needs_no_cupy(log, torch_on_gpu):
    op, torch = doubling(), torch_on_gpu
    cf.load(None, on_miss="tune")
    x = torch.arange(900.0)
    with torch.cuda.stream(torch.cuda.ExternalStream(77)):
        op(x)
    assert op.choice(x).tunable == "quick"
    assert {work.stream for work in log} == {77, None}


def test_cupy_follows_the_stream_of_a_pytorch_call(monkeypatch, torch_on_gpu):
    torch = torch_on_gpu
    with monkeypatch.context() as patch, torch.cuda.stream(torch.cuda.ExternalStream(77)):
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setattr("cubefarm.backends.arrays.cupy_arrays.cupy", cupy)
        with backend_named("cuda").working_on(torch.empty(1)):
            assert cupy.cuda.get_current_stream().ptr == 77
    assert cupy.cuda.get_current_stream().ptr == 0


def test_nothing_is_tuned_while_a_graph_is_captured():
    op = doubling()
    cf.load(None, on_miss="tune")
    with cupy.cuda.Stream() as stream:
        x = cupy.asarray(np.arange(900, dtype=np.float32))
        stream.begin_capture()
        op(x)
        stream.end_capture()
        assert not op.choice(x).tuned
        op(x)
        assert op.choice(x).tuned


def load_as_swept(op, x, folder):
    """Tunes a call here, and loads its entry as if a sweep had written it."""
    cf.load(None, on_miss="tune")
    op(x)
    [row] = state.loaded().tuned_here[op].rows
    entry = row.entry()
    choices = tuple(choice._replace(fingerprint=op.fingerprint(choice.tunable)) for choice in entry.choices)
    Cache.of([entry._replace(call=f"module.{entry.call}", choices=choices)], {}).write(folder / "tune.msgpack")
    cf.load(folder)


def test_a_warm_up_leaves_nothing_in_cupys_pool(tmp_path):
    op, x = doubling(), cupy.asarray(np.arange(90_000, dtype=np.float32))
    load_as_swept(op, x, tmp_path)
    backend_named("cuda").release_memory()
    before = runtime.allocated_bytes()
    assert cf.warmup() > 0
    assert runtime.allocated_bytes() == before


def test_a_warm_up_of_tensors_needs_no_cupy(tmp_path, torch_on_gpu):
    op = doubling()
    load_as_swept(op, torch_on_gpu.arange(900.0), tmp_path)
    assert cf.warmup() > 0


def test_a_gpu_whose_driver_cannot_be_asked_is_a_miss(tmp_path, monkeypatch):
    """As under ROCm, whose tensors say that they are CUDA's."""
    op, x = doubling(), cupy.asarray(np.arange(900, dtype=np.float32))
    load_as_swept(op, x, tmp_path)

    def no_driver(*args):
        raise MissingToolchain("cuda-bindings was not found")

    for function in ("api", "model", "target"):
        monkeypatch.setattr(driver, function, no_driver)
    with pytest.warns(cf.TuningWarning, match="another device"):
        assert op(x).get()[1] == 2
    assert cf.stats()["misses"] == 1


def test_cubeops_refuses_cupys_reduction_of_fp8():
    x = cupy.empty((8, 8), np.uint8).view(numpy_dtype("e4m3"))
    with pytest.raises(cf.Unsupported):
        cubeops.reduce.tunables["vendor"].bound({})(x, "sum", 0)


@pytest.mark.parametrize(
    ("shape", "function"), [((64, 64), "cublasGemmEx"), ((2, 64, 64), "cublasGemmStridedBatchedEx")]
)
def test_cubeops_calls_cublas_on_the_current_stream(log, shape, function):
    a = cupy.empty(shape, numpy_dtype("bf16"))
    with cupy.cuda.Stream() as stream:
        cubeops.matmul.tunables["vendor"].bound({})(a, a)
    assert [(work.what, work.stream) for work in log] == [(function, stream.ptr)]
