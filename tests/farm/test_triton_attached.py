"""Launches of an attached kernel, in a process of their own, since attaching cannot be undone."""

import sys

import pytest

pytest.importorskip("torch", reason="needs PyTorch: install cubefarm[pytorch]")
pytest.importorskip("triton", reason="needs Triton: install cubefarm[pytorch]")

PROGRAM = """
import os, sys, traceback, warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import torch, triton, triton.language as tl
import cubefarm as cf
from cubefarm.backends.cpu import BACKEND

class Early(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)

cf.attach_triton()
cf.attach_triton()
timings, launches = [], []

def launch(x, n, rate=1.0, seed=0, *, BLOCK, **options):
    if BLOCK == 1:
        raise triton.OutOfResources(2, 1, "shared memory")
    launches.append(BLOCK)

def kernel(kind=triton.runtime.Autotuner, blocks=(1, 2, 4)):
    @triton.jit(do_not_specialize=["seed"])
    def body(x, n, rate, seed, BLOCK: tl.constexpr):
        pass

    body.run = launch
    bench = lambda run, quantiles: timings.append(1) or [-len(timings)] * 3
    hook = lambda named: named["n"]
    configs = [triton.Config({"BLOCK": block}, pre_hook=hook) for block in blocks]
    return kind(body, body.arg_names, configs, ["n"], None, None, do_bench=bench)

def lines():
    return Path("calls.txt").read_text().splitlines()

def with_nothing_loaded_it_tunes_itself():
    tuner = kernel(Early)
    for _ in range(2):
        tuner[(1,)](torch.ones(4), 4)
    assert (len(timings), launches) == (3, [4, 4])
    timings.clear()
    os.environ["CUBEFARM_RECORD"] = "calls.txt"

def a_recording_runs_the_first_config_that_launches():
    tuner = kernel(blocks=(1, 8, 4))
    for step in range(5):
        tuner[(1,)](torch.ones(4), 4, 0.1 * step, step)
    assert (timings, launches[-5:], len(lines())) == ([], [8] * 5, 1), "a rate or a seed makes no other call"

def a_long_run_keeps_few_calls():
    tuner = kernel(blocks=(2, 16))
    for n in range(1, 1500, 5):
        tuner[(1,)](torch.ones(n), n)
    lengths = [int(line.split("n=")[1].split(",")[0]) for line in lines()[1:]]
    assert len(lengths) <= 64 and max(lengths) > 500

def threads_share_a_subclass():
    tuner = kernel(Early, blocks=(32, 2))
    launches.clear()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tuner[(1,)](torch.ones(2), n % 3), range(3000)))
    assert (timings, launches, len(tuner.configs)) == ([], [32] * 3000, 2)

def a_launch_in_a_graph_is_recorded_later():
    tuner, before = kernel(blocks=(64, 2)), len(lines())
    BACKEND.is_capturing = lambda array: True
    tuner[(1,)](torch.ones(2), 2)
    assert (timings, len(lines())) == ([], before)
    del BACKEND.is_capturing
    tuner[(1,)](torch.ones(2), 2)
    assert len(lines()) == before + 1

def a_launch_that_cannot_be_recorded_tunes_itself_with_one_message():
    tuner = kernel(blocks=(128, 2))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for n in (1, 2, 2):
            tuner[(1,)](SimpleNamespace(data_ptr=int, dtype="fp32"), n)
    assert len(timings) == 4 and ["cannot be recorded" in str(each.message) for each in said] == [True]

for name in sys.argv[1:]:
    try:
        globals()[name]()
        print(name, "passes")
    except Exception:
        traceback.print_exc()
"""
STEPS = [
    "with_nothing_loaded_it_tunes_itself",
    "a_recording_runs_the_first_config_that_launches",
    "a_long_run_keeps_few_calls",
    "threads_share_a_subclass",
    "a_launch_in_a_graph_is_recorded_later",
    "a_launch_that_cannot_be_recorded_tunes_itself_with_one_message",
]


@pytest.fixture(scope="module")
def result(module_project):
    module_project.write("program.py", PROGRAM)
    return module_project.run(sys.executable, "program.py", *STEPS, TRITON_INTERPRET="1")


@pytest.mark.parametrize("step", STEPS)
def test_without_a_cache(result, step):
    assert f"{step} passes" in result.stdout, result.stderr
