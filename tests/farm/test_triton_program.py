"""An unedited Triton program under `cubefarm run`: in Triton's interpreter, and compiled for a stand-in GPU."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from cubefarm.store.outcomes import Status

pytest.importorskip("torch", reason="needs PyTorch: install cubefarm[pytorch]")
pytest.importorskip("triton", reason="needs Triton: install cubefarm[pytorch]")
pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/triton_program"
STAND_IN = Path(__file__).with_name("stand_in_triton")
LIBRARY = """
import triton
import triton.language as tl

def fitted(configs, named, **kwargs):
    blocks = {min(config.kwargs["BLOCK"], triton.next_power_of_2(named["n"])) for config in configs}
    return [triton.Config({"BLOCK": block, "STEPS": triton.cdiv(named["n"], block)}) for block in sorted(blocks)]

@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (8, 64, 4096)], ["n"], prune_configs_by={"early_config_prune": fitted}
)
@triton.jit
def sums_kernel(x, partial_sums, total, n, BLOCK: tl.constexpr, STEPS: tl.constexpr):
    running = 0.0
    for step in tl.static_range(STEPS):
        at = step * BLOCK + tl.arange(0, BLOCK)
        part = tl.sum(tl.load(x + at, at < n, 0.0))
        tl.store(partial_sums + step, part)
        running += part
    tl.store(total, running)

def scaler(factor):
    configs = [(256, True, 0), (64, False, 0), (64, False, 1 << 45), (128, False, 0), (256, False, 0)]

    @triton.autotune([triton.Config(dict(zip(["BLOCK", "TWICE", "WILD"], each))) for each in configs], ["n"])
    @triton.heuristics({"FACTOR": lambda args: factor})
    @triton.jit
    def scale_kernel(x, out, n, BLOCK: tl.constexpr, TWICE: tl.constexpr, WILD: tl.constexpr, FACTOR: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + 2 * at, FACTOR * tl.load(x + 2 * at + WILD, at < n), at < n)
        if TWICE:  # harmless, unless `out` is `x`
            tl.store(out + 2 * at, FACTOR * tl.load(x + 2 * at, at < n), at < n)

    return scale_kernel
"""
PROGRAM = """
import json, sys
import torch, triton, triton.language as tl
import library

class OwnTuner(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        assert len(self.configs) == 1, "it would tune"
        self.best_config = self.configs[0]
        return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())

@triton.jit
def count_kernel(labels, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts + tl.load(labels + at, at < n, 0), 1.0, at < n)

configs = [triton.Config({"BLOCK": block}) for block in (64, 256)]
counter = OwnTuner(count_kernel, count_kernel.arg_names, configs, [], ["counts"], None)
n = int(sys.argv[1])
x, total, counts = torch.arange(2.0 * n), torch.empty(1), torch.full((3,), 7.0)
library.sums_kernel[(1,)](x, torch.full((n,), torch.nan), total, n)
for factor in (2, 3):
    library.scaler(factor)[lambda meta: (triton.cdiv(len(x) // 2, meta["BLOCK"]),)](x[1::2], x[1::2], n)
for _ in range(2):
    counter[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](torch.arange(n) % 3, counts, n)
import cubefarm
found = {"total": total.item(), "x": x.sum().item(), "counts": counts.sum().item()} | cubefarm.stats()
print(json.dumps(found | {"block": library.sums_kernel.best_config.kwargs["BLOCK"]}))
"""


def run(project, option, path, *command, **options):
    return project.cubefarm("run", option, path, "--", sys.executable, *command, **options)


def with_path(*folders):
    return os.pathsep.join(map(str, filter(None, [*folders, os.environ.get("PYTHONPATH")])))


@pytest.fixture(scope="module")
def swept(module_project):
    """The sweep starts in another folder than the program's."""
    project = module_project
    project.environment["TRITON_INTERPRET"] = "1"
    shutil.copytree(EXAMPLE, project.path / "example")
    project.write("mine/library.py", LIBRARY)
    project.write("mine/program.py", PROGRAM)
    project.recording = run(project, "--record", "calls.txt", "mine/program.py", 200)
    run(project, "--record", "calls.txt", "example/embed.py", "--sentences", 6)
    project.printed = project.settled_sweep("--exhaustive").stdout
    return project


def test_a_recording_says_what_it_does(swept):
    assert "first config, unverified" in swept.recording.stderr and "calls.txt.values" in swept.recording.stderr


def test_the_sweep_names_each_faulty_config_with_its_file_and_line(swept):
    line = LIBRARY.lstrip().splitlines().index(next(each for each in LIBRARY.splitlines() if "def scale_" in each)) + 1
    audit = [text for text in swept.printed.splitlines() if f"library.py:{line}: " in text]
    assert len(audit) == 2
    assert any("TWICE=True" in text and "outvoted on `x`" in text for text in audit)
    assert any(f"WILD={1 << 45}" in text and "crashed" in text for text in audit)
    assert "it differs from the majority" in swept.printed, "and no recorded value is quoted"
    assert "kernels.py:41: config ROWS=32 COLUMNS=64" in swept.printed
    failures = Counter(outcome.status for _, outcome in swept.outcomes() if outcome.status != Status.OK)
    assert failures == {Status.WRONG: 3, Status.CRASHED: 2}


def test_a_buffer_with_no_majority_is_not_compared(swept):
    assert "`partial_sums` is not compared" in swept.printed and "`total` is not" not in swept.printed


def test_each_kernel_has_an_entry_under_its_name(swept):
    names = sorted(entry["op"].rpartition(".")[2] for entry in swept.entries().values())
    assert names == [f"{name}_kernel" for name in ("count", "normalise", "pool", "scale", "scale", "sums")]


@pytest.mark.parametrize(("n", "hits", "block"), [(200, 5, 256), (300, 0, 512)])
def test_a_served_program_is_right_and_tunes_nothing(swept, n, hits, block):
    found = json.loads(run(swept, "--cache", "out", "mine/program.py", n).stdout)
    assert (found["total"], found["x"]) == (n * (n - 1) / 2, n * (n - 1) + 6 * n * n)
    assert found["counts"] == 2 * n, "zeroed at the first launch, and not at the second"
    assert (found["hits"], found["misses"], found["block"]) == (hits, 5 - hits, block)


def test_the_example_is_right_once_it_is_swept_and_records_its_misses(swept):
    result = swept.cubefarm("run", "--cache", "out", "--record", "missed.txt", sys.executable, "example/embed.py")
    assert result.stdout.count("right") == 2
    assert len((swept.path / "missed.txt").read_text().splitlines()) == 2


def test_the_cache_is_checked_and_a_second_sweep_has_nothing_to_do(swept):
    assert "up to date" in swept.sweep("--exhaustive", "--strict", status=1).stdout
    assert "Passed: 6 ok" in swept.cubefarm("check", "out").stdout


def test_a_swept_program_needs_neither_tritons_compiler_nor_gcc(project):
    project.write("kernels.py", "import stand_in_driver\n" + (EXAMPLE / "kernels.py").read_text())
    project.write(
        "program.py", "import kernels, torch\nkernels.pool(torch.ones(9, 16), torch.arange(5), torch.tensor([0, 5]))"
    )
    project.environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": "there", "PYTHONPATH": with_path(STAND_IN)}
    run(project, "--record", "calls.txt", "program.py")
    project.sweep()
    before = Counter(json.loads(line)["event"] for line in (project.path / "events").read_text().splitlines())
    assert before["compile"] == 3 and before["gcc"] and not before["timing"]
    for made in ("there", "calls.txt.values"):
        shutil.rmtree(project.path / made)
    (project.path / "events").unlink()

    run(project, "--cache", "out", "program.py", TRITON_CACHE_DIR="here", CC="/bin/false")
    after = [json.loads(line)["event"] for line in (project.path / "events").read_text().splitlines()]
    assert after == ["hit", "launch"]


@pytest.mark.gpu
def test_the_example_on_a_gpu(project):
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    project.environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": "there"}
    run(project, "--record", "calls.txt", "embed.py")
    assert "ROWS=32 COLUMNS=64" in project.sweep("--exhaustive", device="cuda").stdout
    served = run(project, "--cache", "out", "embed.py", TRITON_CACHE_DIR="here", CC="/bin/false")
    assert served.stdout.count("right") == 2
    assert not list((project.path / "here").glob("*/*.ptx")), "nothing was compiled"
