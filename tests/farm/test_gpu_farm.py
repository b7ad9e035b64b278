"""Sweeps with --device cuda: on a GPU where there is one, and always on a stand-in driver with real NVRTC and Ray."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

STAND_IN = Path(__file__).with_name("stand_in_gpu")
OPS = """
import os
import numpy as np
import cubefarm as cf
import cubejit as cj

double = cf.TunableSet("double", key=lambda x: cf.anchor(len(x)), reference=lambda x: x * 2)
kernel = cj.Source("double.cu", "twice")

def launch(x, block, count, **defines):
    import cupy
    with open(os.environ["SEEN"], "a") as seen:
        print(os.environ["CUDA_VISIBLE_DEVICES"], file=seen)
    with open(os.path.join(os.path.dirname(os.environ["SEEN"]), "temporary"), "w") as note:
        note.write(os.environ.get("TMPDIR", ""))
    y = cupy.empty(x.shape, x.dtype)
    kernel.launch(y, x, np.int32(count), grid=-(-count // block), block=block, defines=defines)
    return y

@double.tunable(space={"block": [256, 32, 128, 2048], "STRAY": [0, -1]})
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
__global__ void twice(float* y, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (STRAY > 0) y[1L << 40] = 0;
    while (STRAY == 2) __nanosleep(100);
    if (i < n) y[i] = 2 * x[i];
}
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
    project.write("calls.txt", "".join(f"ops.double(f32[{n}])\n" for n in (1000, 70_000, 50, 300)))
    project.environment["SEEN"] = str(project.path / "seen")


def assert_faults_named(output):
    assert "faulty extra=-1: wrong: at [" in output
    assert "faulty extra=1: wrong: it writes outside an array" in output


@pytest.fixture
def stand_in(project):
    write_project(project)
    library = project.path / "libcuda.so.1"
    build = ["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", STAND_IN / "libcuda.cpp", "-o", library]
    subprocess.run(build, check=True)
    project.environment |= {"LD_LIBRARY_PATH": str(project.path), "PYTHONPATH": str(STAND_IN)}
    return project


def test_each_actor_is_pinned_to_a_visible_gpu_and_each_model_gets_its_entries(stand_in):
    assert_faults_named(stand_in.sweep(device="cuda", CUDA_VISIBLE_DEVICES="3,7").stdout)
    assert set((stand_in.path / "seen").read_text().split()) == {"3", "7"}
    entries = json.loads(stand_in.cubefarm("show", "out/tune.msgpack", "--json").stdout)["entries"]
    assert [(e["device"], e["config"]["block"], e["caches"]) for e in entries] == [
        ("New GPU (sm_90a)", 32, "cold"),
        ("Old GPU (sm_80)", 32, "cold"),
    ] * 4
    assert {o.status for _, o in stand_in.outcomes() if o.config.get("block") == 2048} == {"unsupported"}
    for gpu in "37":
        result = stand_in.python(APP, CUDA_VISIBLE_DEVICES=gpu, CUBEJIT_CACHE_DIR="none")
        assert result.stdout.split() == ["True", "True"]
    assert not (stand_in.path / "none").exists()


def test_fp8_needs_no_kernel_of_cupy(stand_in):
    script = """
        import cupy, numpy as np, cubefarm as cf
        from cubefarm.measure.case import Case
        from cubefarm.measure.inputs import make_arguments
        from cubefarm.calls.parse import parse_call

        def move(x, out):
            out.view(np.uint8)[...] = x.view(np.uint8)
            return out.T

        op, call = cf.TunableSet("op"), parse_call("m.op(e4m3[9, 8].T, e4m3[8, 9])")
        case = Case(op, lambda seed: make_arguments(op, call, True, seed), 0, True)
        case.solve(move)
        case.require_substance()
        case.check(move)
        case.check(lambda x, out: out.T)
    """
    assert "and the reference" in stand_in.python(script, status=1).stderr.splitlines()[-1]


def test_nothing_is_tuned_while_a_graph_is_captured(stand_in):
    app = """
        import os, cupy, numpy as np, cubefarm as cf, ops
        cf.load(None, on_miss="tune")
        x = cupy.asarray(np.arange(900, dtype=np.float32))
        os.environ["CAPTURING"] = "1"
        ops.double(x)
        print(ops.double.choice(x).tuned)
        del os.environ["CAPTURING"]
        ops.double(x)
        print(ops.double.choice(x).config["block"])
    """
    assert stand_in.python(app, CUDA_VISIBLE_DEVICES="0").stdout.split() == ["False", "32"]


CLUSTER = """
import os, subprocess, sys, tempfile, time
from cubefarm.cluster.ray_setup import closed_ray
closed_ray()
from ray.cluster_utils import Cluster

def node(name, gpus):
    os.environ.update(CUBEJIT_CACHE_DIR=os.path.abspath(name), CUDA_VISIBLE_DEVICES=gpus)
    return {"num_cpus": 1, "num_gpus": len(gpus), "object_store_memory": 80 << 20}

with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
    os.environ["RAY_TMPDIR"] = scratch
    os.mkdir(f"{scratch}/ray")
    cluster = Cluster(initialize_head=True, head_node_args=node("head", "") | {"temp_dir": scratch})
    sweeps = []
    try:
        command = [sys.executable, *f"-m cubefarm sweep calls.txt --device cuda --address {cluster.address}".split()]
        sweeps = [subprocess.Popen([*command, "--out", o], stderr=subprocess.PIPE, text=True) for o in ("out", "other")]
        for sweep in sweeps:
            assert "waiting for a node with a cuda device" in (line := sweep.stderr.readline()), line
        hasty = "from cubefarm.engine import fleet; fleet._FIRST_DEVICE_SECONDS = 0; import cubefarm.__main__"
        result = subprocess.run([sys.executable, "-c", hasty, *command[3:], "--out", "none"], capture_output=True)
        assert result.returncode == 2 and b"a node with a cuda device did not join" in result.stderr, result.stderr
        cluster.add_node(**node("worker", "5"))
        for sweep in sweeps:
            errors = sweep.communicate()[1]
            assert sweep.returncode == 0, errors
        while os.path.exists(open("temporary").read()):  # a station's folder goes with it
            time.sleep(0.05)
    finally:
        for sweep in sweeps:
            sweep.kill()
        cluster.shutdown()
"""


def test_two_sweeps_take_turns_on_a_late_gpu_while_the_head_compiles(stand_in):
    from cubefarm.store.journal import Journal

    stand_in.run(sys.executable, "-c", CLUSTER)
    spans = []
    for out in ("out", "other"):
        journal = Journal(stand_in.path / out / "journal.msgpack")
        batches = [batch for subject in journal.subjects() for batch in journal.batches(subject)]
        spans.append((min(batch.start for batch in batches), max(batch.end for batch in batches)))
        assert len(stand_in.entries(f"{out}/tune.msgpack")) == 4
    assert min(spans)[1] <= max(spans)[0]
    assert list((stand_in.path / "head").glob("*.cubin"))


@pytest.mark.gpu
def test_a_real_gpu_survives_an_illegal_access_and_a_hang(project):
    write_project(project)
    project.edit("ops.py", '"STRAY": [0, -1]', '"STRAY": [0, 1, 2]')
    project.edit("ops.py", "[256, 32, 128, 2048]", "[256, 2048]")
    project.write("calls.txt", "ops.double(f32[1000])")
    assert_faults_named(project.sweep("--timeout", "2", device="cuda").stdout)
    statuses = {o.config["STRAY"]: o.status for _, o in project.outcomes() if o.config.get("block") == 256}
    assert statuses == {0: "ok", 1: "crashed", 2: "timed out"}
    assert project.python(APP, CUDA_VISIBLE_DEVICES="0").stdout.split() == ["True", "True"]
