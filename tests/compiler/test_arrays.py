from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubejit as cj
from cubejit import arrays


@cj.kernel
def copy(x: cj.Tensor, y: cj.Tensor):
    for i in range(x.shape[0]):
        y[i] = x[i]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_precompile_tells_each_observer_and_runs_nothing():
    class Needs(list, cj.Observer):
        needs = list.append

        def __bool__(self):
            return True

    x, y, launch = np.ones(3, "f4"), np.zeros(3, "f4"), copy.bind()
    launch.precompile(x, y)
    for _ in range(2):
        with cj.observing(needs := Needs()):
            launch.precompile(x, y)
        assert needs == [launch.program("cpu", x, y)]
    assert not y.any()
    with pytest.raises(TypeError, match="`y` of copy"):
        launch.precompile(x, 0)


def test_a_kernel_reads_the_values_of_a_lazy_view_and_writes_none(torch):
    x = torch.tensor([1 + 2j, 3 + 4j])
    for lazy in x.conj(), x.conj().imag:
        copy.launch(lazy, y := torch.zeros(2, dtype=lazy.dtype))
        assert torch.equal(y, lazy)
        assert arrays.resolved(lazy).stride() == lazy.stride()
        with pytest.raises(TypeError, match="writes to `y`"):
            copy.launch(y, lazy)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_viewer_shares_the_memory_of_like_tensors(torch, dtype):
    first, second = torch.arange(48).to(getattr(torch, dtype)).reshape(2, 4, 6)
    for part in (lambda x: x), (lambda x: x.T[1::2]), (lambda x: x[:0]), (lambda x: x[0, 0]):
        view = arrays.host_viewer(part(first))(part(second))
        assert view.tolist() == part(second).tolist()
        view[...] = -view
        assert view.tolist() == part(second).tolist()
    with pytest.raises(TypeError, match="no memory"):
        arrays.host_viewer(first)(first.to("meta"))


def test_each_thread_has_a_view_of_its_own(torch):
    ours, theirs = torch.zeros(3), torch.ones(3)
    viewer = arrays.host_viewer(ours)
    view = viewer(ours)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(viewer, theirs).result().tolist() == [1] * 3
    assert view.tolist() == [0] * 3
