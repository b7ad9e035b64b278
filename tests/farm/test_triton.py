"""Triton kernels in a sweep. Without a GPU they compile for real, and a stand-in driver takes their launches."""

import json
import os
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

import cubefarm as cf
from cubefarm.backends import backend_named
from cubefarm.calls.parse import parse_call
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.store.outcomes import Status

torch = pytest.importorskip("torch", reason="needs PyTorch: install cubefarm[pytorch]")
triton = pytest.importorskip("triton", reason="needs Triton: install cubefarm[pytorch]")

EXAMPLES = Path(__file__).parents[2] / "examples"
STAND_IN = Path(__file__).with_name("stand_in_triton") / "stand_in_driver.py"
DRIVER = """
import stand_in_driver

def double(*arguments):
    x, out = (each for each in arguments if hasattr(each, "data_ptr"))
    out.copy_(x * 2)

stand_in_driver.launch = double
"""
KERNELS = """
import triton
import triton.language as tl
import cubefarm as cf

FACTOR = tl.constexpr(2)

@triton.jit
def twice(x):
    return x * FACTOR

def unrelated():
    return 1

def prune(configs, named, **kwargs):
    return [config for config in configs if config.kwargs["BLOCK"] <= named["n"]]

SHAPES = [(128, 4), (64, 2), (64, 16), (48, 4), (4096, 4)]

@triton.autotune(
    [triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in SHAPES],
    key=["n"],
    prune_configs_by={"early_config_prune": prune},
)
@triton.heuristics({"WHOLE": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def kernel(x, out, n, CHANGE: tl.constexpr, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, CHANGE(tl.load(x + at, WHOLE | (at < n))), WHOLE | (at < n))

def autotuned(x):
    out = x.new_empty(x.shape)
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x), twice)
    return out

def make_local_kernel():
    @triton.jit
    def local_kernel(x, out):
        tl.store(out, tl.load(x) * 2)
    return local_kernel

local_kernel = {"kernel": make_local_kernel()}

double = cf.TunableSet("double", reference=lambda x: x + x, arrays="torch")
cf.triton_tunable(double, autotuned, kernel)

@double.tunable(space={"num_warps": [1, 32]})
def local(x, **config):
    out = x.new_empty(x.shape)
    local_kernel["kernel"][(len(x),)](x, out, **config)
    return out
"""


@pytest.fixture(scope="module")
def swept(module_project):
    shutil.copy(STAND_IN, module_project.path)
    module_project.write("driver.py", DRIVER)
    module_project.write("ops.py", "import driver\n" + KERNELS)
    module_project.write("calls.txt", "ops.double(f32[256])\nops.double(f32[512])")
    module_project.environment = {"TRITON_CACHE_DIR": str(module_project.path / "triton"), "TRITON_INTERPRET": "0"}
    module_project.sweep("--exhaustive")
    module_project.events = list(map(json.loads, (module_project.path / "events").read_text().splitlines()))
    return module_project


def events(project, event, kernel=None):
    return [each for each in project.events if each["event"] == event and each.get("kernel") == kernel]


def outcome(project, **config):
    return next(each for _, each in project.outcomes() if config.items() <= each.config.items())


def test_compiles_leave_the_timing_child_whose_launch_hits_tritons_cache(swept):
    timing_children = {launch["pid"] for launch in events(swept, "launch", "kernel")}
    compiles = events(swept, "compile", "kernel")
    hits = [hit for hit in events(swept, "hit", "kernel") if hit["pid"] in timing_children]
    assert not timing_children & {each["pid"] for each in compiles}
    assert {each["binary"] for each in compiles} == {hit["binary"] for hit in hits}
    assert len({each["binary"] for each in compiles}) >= 3


def test_so_do_those_of_a_kernel_made_inside_a_function(swept):
    assert outcome(swept, num_warps=1).status == Status.OK
    compilers, launchers = (
        {each["pid"] for each in events(swept, kind, "local_kernel")} for kind in ("compile", "launch")
    )
    assert compilers and launchers and not compilers & launchers


@pytest.mark.parametrize(
    ("config", "status", "message"),
    [
        ({"BLOCK": 128}, Status.OK, ""),
        ({"BLOCK": 64, "num_warps": 16}, Status.UNSUPPORTED, "out of resource: threads"),
        ({"num_warps": 32}, Status.UNSUPPORTED, "out of resource: threads"),
        ({"BLOCK": 4096}, Status.UNSUPPORTED, "early_config_prune"),
        ({"BLOCK": 48}, Status.COMPILE_ERROR, "power of 2"),
    ],
)
def test_each_config_has_its_outcome(swept, config, status, message):
    found = outcome(swept, **config)
    assert found.status == status
    assert message in (found.message or "")


def test_the_examples_kernels_compile_for_a_gpu(swept):
    code = """
        import driver, moe, torch, triton, tuned_linear
        triton.runtime.driver.active.launcher_cls = lambda *_: lambda *_: None
        x, w1, w2 = (torch.ones(shape, dtype=torch.bfloat16) for shape in [(5, 80), (4, 160, 80), (4, 80, 80)])
        tuned_linear.linear_silu(x, w2[0])
        tunable = moe.fused_experts.tunables["triton"]
        tunable.bound(tunable.default)(x, w1, w2, torch.ones(5, 1), torch.ones(5, 1, dtype=torch.int32), x)
    """
    folders = [str(EXAMPLES / "moe"), str(EXAMPLES / "triton"), os.environ.get("PYTHONPATH")]
    swept.python(code, PYTHONPATH=os.pathsep.join(filter(None, folders)))
    cubins = {path.stem for path in (swept.path / "triton").glob("*/*.cubin")}
    assert {"linear_silu_kernel", "grouped_product"} <= cubins


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a text as the module `ops`, each time from a new folder."""

    def load(text):
        folder = tmp_path / str(len(os.listdir(tmp_path)))
        folder.mkdir()
        (folder / "ops.py").write_text(text)
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("ops", None)
        return import_module("ops")

    yield load
    sys.modules.pop("ops", None)


@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ("tl.program_id(0) * BLOCK", "tl.program_id(1) * BLOCK", True),
        ("return x * FACTOR", "return FACTOR * x", True),
        ("tl.constexpr(2)", "tl.constexpr(3)", True),
        ('args["BLOCK"] == 0', 'args["BLOCK"] == 1', True),
        ('<= named["n"]', '< named["n"]', True),
        ("len(x), twice)", "x.numel(), twice)", True),
        ("    at = tl", "    # a comment\n\n    at  =  tl", False),
        ("return x * FACTOR", "return (x * FACTOR)  # a comment", False),
        ("return 1", "return 2", False),
    ],
)
def test_a_fingerprint_follows_the_code_alone(load, old, new, stale):
    assert old in KERNELS
    before, after = (load(text).double.fingerprint("autotuned") for text in (KERNELS, KERNELS.replace(old, new)))
    assert (before != after) == stale


@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ("tl.program_id(0) * BLOCK", "tl.program_id(1) * BLOCK", True),
        ("return x * FACTOR", "return FACTOR * x", True),
        ("tl.constexpr(2)", "tl.constexpr(3)", True),
        ('args["BLOCK"] == 0', 'args["BLOCK"] == 1', True),
        ('<= named["n"]', '< named["n"]', True),
        ("    at = tl", "    # a comment\n\n    at  =  tl", False),
        ("(4096, 4)]", "(4096, 4), (32, 1)]\nprint('imported')", False),
        ("len(x), twice)", "x.numel(), twice)", False),
    ],
)
def test_an_attached_kernels_fingerprint_follows_what_it_names(load, old, new, stale):
    from cubefarm.integrations.triton.fingerprint import fingerprint_of

    source = KERNELS.replace("CHANGE(tl.load", "twice(tl.load")
    before, after = (fingerprint_of(load(text).kernel) for text in (source, source.replace(old, new)))
    assert (before != after) == stale


@pytest.fixture
def interpreted(load, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    return load


def test_an_untuned_call_runs_the_first_config_that_is_not_pruned(interpreted):
    ops = interpreted(KERNELS)
    for size, block in ((200, 128), (100, 64)):
        x = torch.randn(size)
        torch.testing.assert_close(ops.double(x), x * 2)
        assert ops.kernel.best_config.kwargs == {"BLOCK": block}
    assert not ops.kernel.cache, "nothing is timed"


def test_the_launcher_alone_still_autotunes(interpreted):
    ops, times = interpreted(KERNELS), iter([[3], [1], [2], [4]])
    ops.kernel.do_bench = lambda run, quantiles: next(times)
    ops.autotuned(torch.randn(200))
    assert list(ops.kernel.cache.values()) == [ops.kernel.configs[1]]


def test_a_configs_pre_hook_runs_and_its_parameters_may_differ(interpreted):
    extra = '[triton.Config({"BLOCK": 32}, maxnreg=64, pre_hook=lambda args: args["x"].fill_(args["BLOCK"]))] + '
    ops = interpreted(KERNELS.replace("[triton.Config(", extra + "[triton.Config("))
    tunable = ops.double.tunables["autotuned"]
    results = [tunable.bound(config)(torch.ones(200))[0] for config in tunable.space[:2]]
    assert results == [64, 2]


def test_a_pruner_may_yield_new_configs(interpreted):
    kept = 'return [config for config in configs if config.kwargs["BLOCK"] <= named["n"]]'
    fitted = 'yield from (triton.Config({"BLOCK": min(each.kwargs["BLOCK"], 256)}) for each in configs)'
    ops = interpreted(KERNELS.replace(kept, fitted))
    tunable, x = ops.double.tunables["autotuned"], torch.randn(200)
    for config, block in ((tunable.space[0], 128), (tunable.space[4], 256)):
        torch.testing.assert_close(tunable.bound(config)(x), x * 2)
        assert ops.kernel.best_config.kwargs == {"BLOCK": block}


def test_a_keyword_that_inputs_takes_still_reaches_the_launcher(interpreted):
    ops = interpreted(KERNELS.replace("def autotuned(x):", "def autotuned(x, index):"))
    op = cf.TunableSet("op", inputs=lambda *args, index: args, arrays="torch")
    cf.triton_tunable(op, ops.autotuned, ops.kernel)
    args, _ = GeneratedInputs(op, backend_named("cpu")).make(CaseId(parse_call("m.op(f32[200], index=i64[5])")), 0)
    assert [len(each) for each in args] == [200, 5]


def test_a_kernel_without_autotune_is_refused(interpreted):
    ops = interpreted(KERNELS)
    with pytest.raises(ValueError, match="declare its launcher with a `space`"):
        cf.triton_tunable(ops.double, ops.local, ops.twice)
