"""Sweeps with --device cuda: on a GPU where there is one, and always on pretend GPUs with real CuPy, NVRTC and Ray."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from cubefarm.backends.cuda import CudaBackend, visible
from cubefarm.store.journal import Journal
from cubefarm.worker import machine
from cubejit import MissingToolchain

OPS = """
import os
import cupy
import numpy as np
import cubefarm as cf
import cubejit as cj

double = cf.TunableSet("double", key=lambda x: cf.anchor(len(x)), reference=lambda x: x * 2)
kernel = cj.Source("double.cu", "twice")

def launch(x, block, count, **defines):
    y = cupy.empty(x.shape, x.dtype)
    kernel.launch(y, x, np.int32(count), grid=-(-count // block), block=block, defines=defines)
    return y

@double.tunable(space={"block": [256, 32, 2048], "STRAY": [0]})
def honest(x, block, STRAY):
    return launch(x, block, len(x), STRAY=STRAY)

@double.tunable(space={"extra": [-1, 1]})
def faulty(x, extra):
    return launch(x, 32, len(x) + extra, STRAY=0)

@double.tunable(device="cpu")
def elsewhere(x):
    raise AssertionError
"""
SOURCE = """
extern "C" __global__ void twice(float* y, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (STRAY == 1) y[1L << 40] = 0;
    while (STRAY == 2) __nanosleep(100);
    if (i < n) y[i] = 2 * x[i];
}
"""
# What `twice` does on a pretend GPU, where a smaller block is quicker and one of 64 makes an illegal access.
PRETEND_KERNEL = """
from pretend import gpu

def twice(work):
    with open(os.environ["SEEN"], "a") as seen:
        print(os.environ["CUDA_VISIBLE_DEVICES"], os.environ.get("TMPDIR"), file=seen)
    if work.block[0] == 64:
        raise gpu.CudaError(gpu.CudaError.ILLEGAL_ADDRESS)
    (y,), (x,), size = work.arguments
    gpu.view(y, size, "f4")[:] = 2 * gpu.view(x, size, "f4")
    return work.block[0] * 1e-3

gpu.kernels["twice"] = gpu.Kernel(("Q", "Q", "i"), twice)
"""
APP = """
import cupy, numpy as np, cubefarm as cf, ops
cf.load("out/tune.msgpack")
x = cupy.asarray(np.arange(900, dtype=np.float32))
assert np.array_equal(ops.double(x).get(), x.get() * 2)
print(ops.double.choice(x).tuned, cf.warmup() > 0)
"""


def write_project(project):
    project.write("ops.py", OPS)
    project.write("double.cu", SOURCE)
    project.write("calls.txt", "ops.double(f32[1000])")


def assert_faults_named(output):
    assert "faulty extra=-1: wrong: at [" in output
    assert "faulty extra=1: wrong: it writes outside an array" in output


def lines_seen(project):
    """The GPU and the temporary folder of each launch."""
    return [line.split() for line in (project.path / "seen").read_text().splitlines()]


@pytest.fixture
def pretending(project, pretend_gpu):
    write_project(project)
    project.write("ops.py", OPS + PRETEND_KERNEL)
    project.environment |= pretend_gpu | {"SEEN": str(project.path / "seen")}
    return project


@pytest.mark.slow
def test_each_actor_is_pinned_to_a_visible_gpu_and_each_model_gets_its_entries(pretending):
    pretending.edit("ops.py", "[256, 32, 2048]", "[256, 64, 32, 2048]")
    output = pretending.sweep(device="cuda", CUDA_VISIBLE_DEVICES="3,7").stdout
    assert_faults_named(output)
    assert "gpu 3 tried" in output
    assert {gpu for gpu, _ in lines_seen(pretending)} == {"3", "7"}
    entries = json.loads(pretending.cubefarm("show", "out/tune.msgpack", "--json").stdout)["entries"]
    assert [(entry["device"], entry["config"]["block"], entry["caches"]) for entry in entries] == [
        ("New GPU (sm_90a)", 32, "cold"),
        ("Old GPU (sm_80)", 32, "cold"),
    ]
    statuses = {(o.config["block"], o.status) for _, o in pretending.outcomes() if o.tunable == "honest"}
    assert statuses == {(256, "ok"), (64, "crashed"), (32, "ok"), (2048, "unsupported")}
    result = pretending.python(APP, CUDA_VISIBLE_DEVICES="7", CUBEJIT_CACHE_DIR="none")
    assert result.stdout.split() == ["True", "True"]
    assert not (pretending.path / "none").exists()


@pytest.mark.slow
@pytest.mark.parametrize("mode", [{}, {"PRETEND_EXCLUSIVE": "1"}], ids=["shared", "exclusive"])
def test_a_check_against_a_base_starts_few_processes_and_respects_the_compute_mode(pretending, mode):
    pretending.edit("ops.py", "[-1, 1]", "[0]")
    pretending.edit("ops.py", "return work.block[0] * 1e-3", "return work.block[0] * 1e-3 + 1")
    contexts = pretending.path / "contexts"
    pretending.environment |= mode | {"PRETEND_CONTEXTS": str(contexts)}
    pretending.sweep(device="cuda")
    for command in ("init", "add ops.py double.cu", "-c user.name=a -c user.email=a@example.com commit -m base"):
        pretending.run("git", *command.split())
    contexts.unlink()
    result = pretending.cubefarm("check", "out/tune.msgpack", "--base", "HEAD")
    assert "Passed" in result.stdout
    assert len(contexts.read_text().split()) <= (8 if mode else 2)


def start_cluster(project, stack):
    """A closed Ray whose head has no GPU. Gives its address, and a function that adds a node with one."""
    command = [sys.executable, Path(__file__).parent / "hosts/growing_cluster.py"]
    environment = os.environ | project.environment
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    cluster = stack.enter_context(subprocess.Popen(command, cwd=project.path, env=environment, **options))
    address, settings = json.loads(cluster.stdout.readline())
    project.environment |= settings
    return address, lambda gpu: print(gpu, file=cluster.stdin, flush=True)


@pytest.mark.slow
def test_two_sweeps_take_turns_on_a_late_gpu_while_the_head_compiles(pretending):
    with ExitStack() as stack:
        address, add_node = start_cluster(pretending, stack)
        arguments = ["sweep", "calls.txt", "--device", "cuda", "--address", address, "--out"]
        sweeps = [pretending.start(sys.executable, "-m", "cubefarm", *arguments, out) for out in ("out", "other")]
        for sweep in sweeps:
            stack.callback(sweep.kill)
        for sweep in sweeps:
            assert any("waiting for a node with a cuda device" in line for line in sweep.stderr)

        hasty = "from cubefarm.cluster import fleet; fleet._FIRST_DEVICE_SECONDS = 0; import cubefarm.__main__"
        gave_up = pretending.run(sys.executable, "-c", hasty, *arguments, "none", status=2)
        assert "a node with a cuda device did not join" in gave_up.stderr

        add_node("5")
        for sweep in sweeps:
            errors = sweep.communicate(timeout=240)[1]
            assert sweep.returncode == 0, errors
        gpu, actors_folder = lines_seen(pretending)[-1]
        assert gpu == "5"
        deadline = time.monotonic() + 30
        while os.path.exists(actors_folder):
            assert time.monotonic() < deadline
            time.sleep(0.05)

    spans = []
    for out in ("out", "other"):
        journal = Journal(pretending.path / out / "journal.msgpack")
        batches = [batch for subject in journal.subjects() for batch in journal.batches(subject)]
        spans.append((min(batch.start for batch in batches), max(batch.end for batch in batches)))
        assert len(pretending.entries(f"{out}/tune.msgpack")) == 1
    assert min(spans)[1] <= max(spans)[0]
    assert list((pretending.path / "head").glob("*.cubin"))


@pytest.mark.parametrize(("quota", "compilers"), [(8.5, 7), (1, 0), (float("inf"), 191)])
def test_a_gpus_worker_keeps_to_its_containers_cpu_quota(monkeypatch, quota, compilers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(192)))
    monkeypatch.setattr(machine.host, "cpu_quota", lambda: quota)
    monkeypatch.setattr(machine, "_claim", lambda names: True)
    pods = [machine.claim_allocation(f"node {number}", CudaBackend(), 1, 1) for number in range(4)]
    assert {len(pod.spare_cores) for pod in pods} == {compilers}
    assert len({pod.cores for pod in pods}) == (1 if compilers == 191 else 4)


@pytest.mark.parametrize(
    ("may_open", "error", "is_present"),
    [(False, "cuda-bindings was not found", False), (True, "CUDA_ERROR_NO_DEVICE", False), (True, "no libcuda", True)],
)
def test_a_job_that_was_given_no_gpu_takes_the_cpu(monkeypatch, may_open, error, is_present):
    def count():
        raise MissingToolchain(error)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(visible, "glob", lambda pattern: ["/dev/nvidia0"])
    monkeypatch.setattr(os, "access", lambda path, mode: may_open)
    monkeypatch.setattr(visible, "count", count)
    assert CudaBackend().is_present() == is_present


@pytest.mark.gpu
def test_a_real_gpu_survives_an_illegal_access_and_a_hang(project):
    write_project(project)
    project.edit("ops.py", '"STRAY": [0]', '"STRAY": [0, 1, 2]')
    project.edit("ops.py", "[256, 32, 2048]", "[256, 2048]")
    assert_faults_named(project.sweep("--timeout", "2", device="cuda").stdout)
    statuses = {o.config["STRAY"]: o.status for _, o in project.outcomes() if o.config.get("block") == 256}
    assert statuses == {0: "ok", 1: "crashed", 2: "timed out"}
    assert project.python(APP).stdout.split() == ["True", "True"]
