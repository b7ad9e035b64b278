"""`cubefarm build`, which needs neither a GPU nor CuPy."""

import re
import sys
from importlib.util import find_spec

import pytest

needs_triton = pytest.mark.skipif(not (find_spec("torch") and find_spec("triton")), reason="needs PyTorch and Triton")

KERNEL = """
__global__ void twice(float* y, const float* x, int n) {
    static_assert(BLOCK != 96, "not this one");
    __shared__ float stage[BLOCK];
    int i = blockIdx.x * BLOCK + threadIdx.x;
    stage[threadIdx.x] = i < n ? x[i] : 0;
    __syncthreads();
    if (i < n) y[i] = 2 * stage[threadIdx.x];
}
"""
SETS = """
import cupy
import numpy as np
import cubefarm as cf
import cubejit as cj

good, bad = cf.TunableSet("good", reference=lambda x: 2 * x), cf.TunableSet("bad")
source, raw = cj.Source("twice.cu", "twice"), cupy.RawKernel("", "raw")

@good.tunable(space={"BLOCK": [64, 96, 2048]})
def own_file(x, BLOCK, count=int, grid=None):
    y, grid = cupy.empty_like(x), -(-len(x) // BLOCK) if grid is None else grid
    source.launch(y, x, count(len(x)), defines={"BLOCK": BLOCK}, grid=grid, block=BLOCK, shared_bytes=100)
    return y

@cj.kernel
def doubles(x: cj.Tensor, y: cj.Tensor):
    y[cj.CUBE_POS] = 2 * x[cj.CUBE_POS]

@good.tunable
def language(x):
    doubles.launch(x, y := cupy.empty_like(x), cubes=len(x))
    return y

good.tunable(lambda x: raw((1,), (1,), (x,)), name="vendor")
good.tunable(lambda x: 1 / 0, name="on_cpu", device="cpu")
bad.tunable(lambda x: own_file(x, 64, count=np.int64), name="wide_scalar")
bad.tunable(lambda x: own_file(x, 64, grid=len(x) // 4096), name="empty_grid")
bad.tunable(lambda x: own_file(x, 64, grid=len(x) / 64), name="float_grid")
bad.tunable(lambda x: own_file(x, 64, grid=(1, 70000)), name="tall_grid")
bad.tunable(lambda x: __import__("ctypes").string_at(0), name="crash")
"""


def build(project, call, *options, status=0, **environment):
    project.write("calls.txt", call)
    arguments = "calls.txt", "--arch", "sm_90", "--out", "out", *options
    done = project.cubefarm("build", *arguments, status=status, **environment)
    return re.sub(r" +", " ", done.stdout + done.stderr)


@pytest.fixture
def sets(project):
    project.write("twice.cu", KERNEL)
    project.write("sets.py", SETS)
    return project


def test_each_variant_is_listed_with_its_resources_or_its_error(sets):
    listed = build(sets, "sets.good(f32[1000])")
    assert re.search(r"own_file BLOCK=64 ok twice \d+ 0 356 16 64\n", listed)
    assert re.search(r"language ok \w*doubles \d+ 0 0 1000 1\n", listed)
    assert re.search(r"BLOCK=96: compile error: .*twice.cu\(2\).*not this one", listed)
    assert "BLOCK=2048: unsupported: a block has at most 1024 threads" in listed
    assert "vendor needs a GPU" in listed and "on_cpu" not in listed


def test_mistakes_in_a_launch_are_found(sets):
    listed = build(sets, "sets.bad(f32[1000])", status=1)
    for finding in (
        r"wide_scalar: crashed: .*argument 3 of twice must be a Python number or np.int32",
        r"empty_grid: wrong: the grid of twice is \(0, 1, 1\)",
        r"float_grid: crashed: .*grid",
        r"tall_grid: unsupported: a grid of \(1, 70000, 1\)",
        r"crash: crashed: it died of SIGSEGV",
        r"the host code of crash fails\n",
    ):
        assert re.search(finding, listed), listed


@pytest.mark.slow
def test_a_large_space_is_sampled_and_a_bad_architecture_is_refused(sets):
    sets.edit("sets.py", "[64, 96, 2048]", "range(1, 1025)")
    listed = build(sets, "sets.good(f32[1000])", "--sample", "2", "--skip", "language")
    assert "2 of the 1,024 configs" in listed and listed.count("own_file BLOCK") == 3
    assert "not an architecture" in build(sets, "sets.good(f32[1000])", "--arch", "hopper", status=2)


TRITON = """
import torch, triton, triton.language as tl
import cubefarm as cf

op = cf.TunableSet("op", reference=lambda x: 2 * x, arrays="torch")
DEVICE = triton.runtime.driver.active.get_active_torch_device()

@triton.jit
def twice(y, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

@op.tunable(space=[{"BLOCK": 128}, {"BLOCK": 100}, {"BLOCK": 128, "num_warps": 64}])
def blocks(x, **config):
    assert x.is_cuda
    y = torch.empty(len(x), device="cuda")
    twice[(triton.cdiv(len(x), config["BLOCK"]),)](y, x, len(x), **config)
    return y
"""


@pytest.mark.slow
@needs_triton
def test_triton_variants_are_compiled_even_where_the_interpreter_is_on(project):
    project.write("kernels.py", TRITON)
    listed = build(project, "kernels.op(f32[1000])", TRITON_INTERPRET="1", TRITON_CACHE_DIR=str(project.path / "t"))
    assert re.search(r"BLOCK=128 ok twice \d+ 0 0 8 128\n", listed)
    assert "BLOCK=100: compile error" in listed and "power of 2" in listed
    assert re.search(r"num_warps=64: unsupported: .*threads", listed)
    project.edit("kernels.py", ', {"BLOCK": 100}, {"BLOCK": 128, "num_warps": 64}', "")
    assert "BLOCK=128 ok twice" in build(project, "kernels.op(f32[1000])", TRITON_CACHE_DIR=str(project.path / "node"))
    assert list(project.path.glob("t/*/*.ptx")) and not list(project.path.glob("node/*/*.ptx"))


HANDED_OVER = """
import cupy
import cubefarm as cf
import cubejit as cj

op, source = cf.TunableSet("op", compare=lambda got, want: True), cj.Source("twice.cu", "twice")

@op.tunable(space={"BLOCK": [32, 64]})
def blocks(x, BLOCK):
    source.launch(y := cupy.zeros_like(x), x, len(x), defines={"BLOCK": BLOCK}, grid=len(x) // BLOCK + 1, block=BLOCK)
    return y
"""


@pytest.mark.slow
def test_a_sweep_compiles_nothing_that_was_built_and_keeps_each_variants_resources(project, pretend_gpu):
    project.write("twice.cu", KERNEL)
    project.write("kernels.py", HANDED_OVER)
    build(project, "kernels.op(f32[1000])", CUBEJIT_CACHE_DIR=str(project.path / "laptop"))
    project.sweep(device="cuda", CUBEJIT_CACHE_DIR=str(project.path / "node"), **pretend_gpu)
    assert len(list(project.path.glob("laptop/twice*.cubin"))) == 2
    assert not list(project.path.glob("node/twice*"))
    used = {outcome.config["BLOCK"]: outcome.resources for _, outcome in project.outcomes() if outcome.resources}
    assert {block: each.shared_bytes for block, each in used.items()} == {32: 128, 64: 256} and used[32].registers


PROGRAM = """
import torch, triton, triton.language as tl

def halved(configs, arguments, **keywords):
    return [triton.Config({"BLOCK": config.kwargs["BLOCK"] // 2}) for config in configs]

@triton.autotune([triton.Config({"BLOCK": b}) for b in (128, 512)], ["n"], {"early_config_prune": halved})
@triton.jit
def twice(y, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

twice[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](torch.empty(1000), torch.ones(1000), 1000)
"""


@pytest.mark.slow
@needs_triton
def test_the_configs_that_a_recorded_kernels_pruner_gives_are_built(project):
    project.write("train.py", PROGRAM)
    project.cubefarm("run", "--record", "calls.txt", "--", sys.executable, "train.py", TRITON_INTERPRET="1")
    listed = build(project, (project.path / "calls.txt").read_text())
    assert re.findall(r"BLOCK=(\d+) .*ok twice \d+ 0 0 (\d+) 128\n", listed) == [("64", "16"), ("256", "4")]
