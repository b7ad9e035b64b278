import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubejit as cj
from cubejit import codegen
from cubejit.cpu import host


@cj.kernel
def scale(x: cj.Tensor, out: cj.Tensor, factor: cj.i32):
    out[cj.CUBE_POS] = x[cj.CUBE_POS] * factor


def test_a_bound_launch_follows_its_arrays():
    triple = scale.bind(cubes=4, factor=3)
    for x in np.arange(4.0), np.arange(8.0)[::-2], np.arange(4, dtype="q"), np.arange(4, dtype="l"), np.ma.arange(4.0):
        triple(x, out := np.zeros(4))
        assert out.tolist() == (3 * x).tolist()


@cj.kernel
def write_rank(out: cj.Tensor):
    out.store(0, out.rank)


@cj.kernel
def optional_terms(a: cj.Tensor | None, out: cj.Tensor, b: cj.Tensor | None = None):
    out[0] = (0 if a is None else a[0]) + (0 if b is None else 10 * b[0])


def test_optional_tensors():
    one, out = np.ones(1), np.zeros(4)
    optional_terms.launch(one, out)
    optional_terms.launch(None, out[1:], b=one)
    optional_terms.bind()(one, out[2:], one)
    optional_terms.bind(b=None)(2 * one, out[3:])
    assert out.tolist() == [1, 10, 11, 2]
    with pytest.raises(TypeError, match=r"argument `out` .* not NoneType"):
        optional_terms.launch(one, None)


def test_a_bound_launch_follows_the_rank():
    launch = write_rank.bind()
    for rank in (1, 2):
        launch(out := np.zeros([1] * rank))
        assert out.item() == rank


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_tensors_pass_without_a_copy(dtype):
    torch = pytest.importorskip("torch")
    x, out = torch.arange(4.0, requires_grad=True), torch.zeros(8, dtype=getattr(torch, dtype))
    scale.launch(x, out[1::2], 2, cubes=4)
    assert out.tolist() == [0, 0, 0, 2, 0, 4, 0, 6]


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((np.ones(1), np.broadcast_to(0.0, 1), 2), ValueError, "writes to `out`, but that array is read-only"),
        ((np.ones(1, "U1"), np.ones(1), 2), TypeError, "`x` of scale: data type <U1 is not supported"),
        ((np.ones(1, ">f8"), np.ones(1), 2), TypeError, "`x` of scale"),
        (([1.0], np.ones(1), 2), TypeError, "not list"),
        ((np.ones(1), np.ones(1), 2.5), TypeError, "`factor` of scale cannot be 2.5"),
        ((np.ones(1), np.ones(1), 2**31), TypeError, "`factor` of scale cannot be"),
        ((np.ones(1), np.ones(1)), TypeError, "factor"),
        ((np.ones(1), np.ones(1), 1, 1), TypeError, "too many"),
        ((np.ones(2, "f8,u1")["f0"], np.ones(1), 2), cj.Unsupported, "strides of `x` in whole elements"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=message):
        scale.launch(*args)


@cj.kernel
def add_in_every_way(x: cj.Tensor, out: cj.Tensor):
    for at in range(61):  # g++ may vectorise this, and must not assume an alignment
        out[at] = x[at] + 1
    out.store(61, x.load(61, 16) + 1)
    out.store(77, x.load(77, 2, count=x.size - 77) + 1, count=x.size - 77)


@cj.kernel
def count_one(out: cj.Tensor):
    cj.atomic_add(out, 0, 1)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_cpu_takes_arrays_at_any_address(library):
    module = pytest.importorskip(library)
    x, out = (module.frombuffer(bytearray(315), dtype=module.float32, count=78, offset=at) for at in (1, 3))
    np.asarray(x)[:] = range(78)
    add_in_every_way.launch(x, out)
    assert np.asarray(out).tolist() == list(range(1, 79))
    with pytest.raises(cj.Unsupported, match="`out` aligned to 4 bytes"):
        count_one.launch(out)


def test_offsets_past_two_to_the_31():
    untouched = np.frombuffer(mmap.mmap(-1, 2**32 + 1), "u1")
    untouched[:: 2**31] = 1, 2, 3
    scale.launch(untouched[:: 2**31], out := np.zeros(3), 2, cubes=3)
    assert out.tolist() == [2, 4, 6]


def test_an_observer_sees_and_may_skip_every_launch(launch_log):
    double, x, out = scale.bind(cubes=2, factor=2), np.ones(2), np.zeros(2)
    double(x, x)
    with cj.observing(launch_log):
        double(x, out)
    ((program, geometry, args),) = launch_log.launches
    assert (program, geometry, args[2:]) == (scale.program("cpu", x, out, 2), ((2, 1, 1), (1, 1, 1)), (2,))
    assert not out.any()


def test_a_refused_build_leaves_the_generated_code(monkeypatch, tmp_path):
    class Refusing(cj.Observer):
        def build(self, program):
            raise KeyboardInterrupt

    x = np.ones(1, "u2")
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path))
    with cj.observing(Refusing()), pytest.raises(KeyboardInterrupt):
        scale.launch(x, x, 5)
    monkeypatch.setattr(codegen, "specialize", None)
    scale.launch(x, x, 5)
    assert x == 5


@cj.kernel
def count_up(out: cj.Tensor):
    own = cj.shared(cj.i64, 1)
    own[0] = out[cj.CUBE_POS]
    out[cj.CUBE_POS] = own[0] + 1


def test_python_threads_share_the_pool():
    def count(threads):
        host.thread_limit.set(threads)
        out, launch = np.zeros(1000, "i8"), count_up.bind(cubes=1000)
        for _ in range(300):
            launch(out)
        return set(out.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, [1, 2, 3, 4])) == [{300}] * 4


FILL = """
import os, sys, time, numpy as np, cubejit as cj
from cubejit.cpu import host

@cj.kernel
def fill(out: cj.Tensor):
    left, right, other = 1, 2, 3
    for _ in range(3):
        left, right, other = right, other, left
    out[cj.CUBE_POS] = left
"""


def test_one_pool_sleeps_when_idle_and_survives_fork(python):
    script = """
def new_threads(limit, dtype):
    before = set(os.listdir("/proc/self/task"))
    host.thread_limit.set(limit)
    fill.launch(out := np.zeros(999, dtype), cubes=999)
    assert out.all()
    return set(os.listdir("/proc/self/task")) - before

alone, workers, more = new_threads(1, "f4"), new_threads(3, "f4"), new_threads(3, "f8")
while any(open(f"/proc/self/task/{id}/stat").read().split()[2] != "S" for id in workers):
    time.sleep(0.01)
if not os.fork():
    os._exit(len(new_threads(2, "f4")))
print(len(alone), len(workers), len(more), os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(FILL + script).split() == ["0", "2", "0", "1"]


def test_generated_code_is_the_same_anywhere_and_needs_no_header(python):
    script = """
assert not {"cubejit.codegen", "cuda", "cupy"} & set(sys.modules)
print(*(fill.program(target, np.zeros(1)).source for target in ("cpu", "sm_80")))
"""
    source = python(FILL + script, PYTHONHASHSEED="1")
    assert source == python("\n\n" + FILL + script, "other.py", PYTHONHASHSEED="2")
    assert "#include" not in source
