"""The shipped cluster files, and a real `ray up` on three hosts in network namespaces."""

import os
import secrets
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from cubefarm.store.journal import Journal

ROOT = Path(__file__).parents[2]
OPS = """
import pathlib, time
import numpy as np
import cubefarm as cf
import cubejit as cj
from helper import PAUSE

double = cf.TunableSet("double", reference=lambda x: x * 2)
kernel = cj.Source("native/double.cpp", "twice")

@double.tunable(space={"UNROLL": [1, 2], "wait": range(1, 25)})
def native(x, UNROLL, wait):
    time.sleep(0 if (pathlib.Path.home() / "hurry").exists() else PAUSE)
    y = np.empty_like(x)
    kernel.launch(y, x, len(x), defines={"UNROLL": UNROLL})
    return y
"""
# The sweep starts before the workers have joined, and has far more work than the head can do meanwhile.
SCRIPT = """
cd checkout
ray up -y --disable-usage-stats cluster.yaml
ray rsync-up cluster.yaml ../mine/ '~/mine/'
ray exec cluster.yaml 'cubefarm sweep mine/calls.txt --out results --address auto --exhaustive' >../log 2>&1 &
sweep=$!
await() { until grep -q "$1" ../log; do kill -0 $sweep; sleep 1; done; }
await '10.88.0.3 cpu.* [1-9][0-9]* tried'
await '10.88.0.4 cpu.* [1-9][0-9]* tried'
ip link set cable4 down
await 'was lost'
for n in 2 3; do
    ssh -i ~/.ssh/cubefarm -o StrictHostKeyChecking=no 10.88.0.$n 'touch ~/hurry; ls ~/.cache/cubejit' >../built$n
done
wait $sweep
ray rsync-down cluster.yaml '~/results/' ../out/
ray down -y cluster.yaml
"""


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster/aws.yaml"])
def test_a_cluster_file_fits_rays_schema_and_is_safe(name):
    import yaml
    from ray.autoscaler._private.util import fillout_defaults, validate_config

    config = yaml.safe_load((ROOT / name).read_text())
    if config["provider"]["type"] == "aws":
        validate_config(fillout_defaults(config))
        assert config["available_node_types"]["gpu"]["min_workers"] == 0
    for role in ("head", "worker"):
        assert "RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0" in config[f"{role}_start_ray_commands"][-1]


def why_no_hosts():
    if missing := [tool for tool in ("/usr/sbin/sshd", "ssh", "rsync", "ip", "unshare") if not shutil.which(tool)]:
        return f"needs {', '.join(missing)}"
    if os.geteuid() or subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]).returncode:
        return "needs root, and namespaces"
    return None


def write_checkout(project):
    if reason := why_no_hosts():
        pytest.skip(reason)
    shutil.copytree(ROOT, project.path / "checkout", ignore=shutil.ignore_patterns(".*", "results"))
    for placeholder, value in {
        "HEAD_ADDRESS": "10.88.0.2",
        "WORKER_ADDRESS": "10.88.0.3, 10.88.0.4",
        "SSH_USER": "root",
        # Ray keeps its SSH connections in /tmp under this name, so two runs at once would reach each other's hosts.
        "cluster_name: cubefarm": f"cluster_name: test{secrets.token_hex(4)}",
    }.items():
        project.edit("checkout/cluster.yaml", placeholder, value)
    project.write("log", "")


def run_beside_three_hosts(project, script):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    result = project.run(
        sys.executable, Path(__file__).parent / "hosts/network.py", project.path, script, PATH=path, status=None
    )
    assert result.returncode == 0, result.stdout + result.stderr + (project.path / "log").read_text()


@pytest.mark.slow
def test_a_users_module_is_swept_on_three_hosts_through_a_cut_link(project):
    write_checkout(project)
    project.write("mine/ops.py", OPS)
    project.write("mine/helper.py", "PAUSE = 0.1")
    project.write(
        "mine/native/double.cpp",
        '#include "two.h"\nvoid twice(float* y, float* x, int n) { while (n--) y[n] = TWO * x[n]; }',
    )
    project.write("mine/native/two.h", "#define TWO 2")
    project.write("mine/calls.txt", "".join(f"ops.double(f32[{n}])\n" for n in range(1, 41)))

    run_beside_three_hosts(project, SCRIPT)

    assert len(project.entries()) == 40
    journal = Journal(project.path / "out/journal.msgpack")
    batches = [batch for subject in journal.subjects() for batch in journal.batches(subject)]
    assert {batch.worker.split()[0] for batch in batches} == {"10.88.0.2", "10.88.0.3", "10.88.0.4"}
    assert [outcome.status for batch in batches for outcome in batch.outcomes] == ["ok"] * 40 * 48
    listed = [name for n in (2, 3) for name in (project.path / f"built{n}").read_text().split()]
    built = [name for name in listed if name.startswith("twice") and name.endswith(".so")]
    assert len(built) == len(set(built)) == 2  # once a cluster


RANKS = """
import os, pathlib
import cubefarm, kernels, torch

rank = int(os.environ["RANK"])
for sentences in (4, 8, 16 << rank):
    starts = 5 * torch.arange(sentences + 1)
    kernels.pool(torch.randn(50, 16), torch.randint(50, (5 * sentences,)), starts)
pathlib.Path(f"rank{rank}").write_text("{digest} {hits} {misses}".format(**cubefarm.stats()))
"""
RANKS_SCRIPT = """
export TRITON_INTERPRET=1
ranks="torchrun --nproc-per-node 2 --master-addr 127.0.0.1 mine/ranks.py"
cubefarm run --record mine/calls.txt -- $ranks
mv rank0 untuned
cd checkout
ray up -y --disable-usage-stats cluster.yaml
ray rsync-up cluster.yaml ../mine/ '~/mine/'
# The head alone could finish before a worker has joined.
ray exec cluster.yaml 'until cubefarm devices --address auto | grep -q 10.88.0.[34]; do sleep 2; done'
ray exec cluster.yaml 'until [ $(cubefarm devices --address auto | grep -c "cpu 0") = 3 ]; do sleep 2; done'
ray exec cluster.yaml 'cubefarm sweep mine/calls.txt --out results --address auto' >../log 2>&1
ray rsync-down cluster.yaml '~/results/' ../out/
ray down -y cluster.yaml
cd ..
cubefarm run --cache out -- $ranks
"""


@pytest.mark.slow
def test_two_ranks_record_a_triton_program_for_three_hosts_and_get_the_same_choices(project):
    for package in ("torch", "triton"):
        if not find_spec(package):
            pytest.skip(f"needs {package}: install cubefarm[pytorch]")
    write_checkout(project)
    project.edit("checkout/cluster.yaml", "RAY_AUTH_MODE=token", "TRITON_INTERPRET=1 RAY_AUTH_MODE=token")
    project.write("mine/kernels.py", (ROOT / "examples/triton_program/kernels.py").read_text())
    project.write("mine/ranks.py", RANKS)

    run_beside_three_hosts(project, RANKS_SCRIPT)

    assert len((project.path / "mine/calls.txt").read_text().splitlines()) == len(project.entries()) == 4
    journal = Journal(project.path / "out/journal.msgpack")
    hosts = {batch.worker.split()[0] for subject in journal.subjects() for batch in journal.batches(subject)}
    assert hosts - {"10.88.0.2"}, "a host that had no copy of the values took part"
    untuned, first, second = ((project.path / name).read_text().split() for name in ("untuned", "rank0", "rank1"))
    assert first == second and first[1:] == ["3", "0"] and first[0] != untuned[0]


UNLIKE_NODES = """
import os, subprocess, sys, tempfile
from unittest.mock import patch
from cubefarm.cluster.ray_setup import closed_ray
closed_ray()
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "object_store_memory": 80 << 20}
with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
    os.environ["RAY_TMPDIR"] = scratch
    cluster = Cluster(initialize_head=True, head_node_args=node)
    try:
        for difference in ({}, {"CXX": "g++ -DOTHER"}, {"PYTHONPATH": os.path.abspath("older")}):
            with patch.dict(os.environ, difference):
                cluster.add_node(**node)
        subprocess.run([sys.executable, "-m", "cubefarm", "devices", "--address", cluster.address], check=True)
        sweep = "-m cubefarm sweep calls.txt --out out --address".split()
        subprocess.run([sys.executable, *sweep, cluster.address], check=True)
    finally:
        cluster.shutdown()
"""


@pytest.mark.slow
def test_unlike_nodes_are_named_before_work_starts(project):
    shutil.copytree(ROOT / "kernels/cubeops", project.path / "older/cubeops")
    project.write("older/cubeops/extra.py", "OLD = True")
    project.write("ops.py", "import cubefarm as cf\nop = cf.TunableSet('op')\nop.tunable(abs)")
    project.write("calls.txt", "ops.op(f32[8])")
    result = project.run(sys.executable, "-c", UNLIKE_NODES)
    before_work = result.stderr.partition("[1/1]")[0]
    assert before_work.count("is left out: its cubefarm differs") == 2
    assert "-DOTHER" in before_work
    assert result.stdout.count("  cpu 0  ") == 3
