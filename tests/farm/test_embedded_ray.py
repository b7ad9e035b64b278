"""The Ray that a sweep starts for itself: closed on each version that we accept, and clear when it cannot start."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

OLDEST_RAY = Path(sys.prefix, "oldest-ray")  # .ci/run installs it
OPS = """
import cubefarm as cf

double = cf.TunableSet("double", reference=lambda x: x * 2)

@double.tunable(space={"n": [1, 2]})
def add(x, n):
    return x + x
"""
SWEEP = [sys.executable, "-m", "cubefarm", "sweep", "calls.txt", "--out", "out", "--device", "cpu"]


@pytest.fixture
def project(project):
    project.write("ops.py", OPS)
    project.write("calls.txt", "ops.double(f32[8])")
    return project


@pytest.mark.parametrize("limit", ["-v 800000", "-f 10000", "-n 40"])
def test_a_limit_that_ray_cannot_start_under_is_named(project, limit):
    option, amount = limit.split()
    result = project.run("bash", "-c", f'ulimit {limit}; exec "$@"', "bash", *SWEEP, status=2, OPENBLAS_NUM_THREADS="1")
    assert f"`ulimit {option}` allows {amount}" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("del node.Node.start_api_server", "cannot be made to query no cloud's metadata address"),
        ("services.RAYLET_EXECUTABLE = os.path.abspath('raylet')", "cannot start: its raylet ended (status 3)"),
        ("sys.executable = '/bin/false'", "Ray's workers cannot start: status 1"),
    ],
)
def test_a_ray_that_is_unfit_or_dies_is_refused_with_the_cause(project, change, message):
    project.write("raylet", "#!/bin/sh\nexit 3")
    (project.path / "raylet").chmod(0o755)
    project.write("ops.py", f"import os, sys\nfrom ray._private import node, services\n{change}\n{OPS}")
    result = project.run(*SWEEP, status=2)
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_ray_inside_a_job_of_another_still_pins_gpus_and_needs_no_forks(project):
    project.write(
        "app.py",
        """
        import os, psutil
        from cubefarm.cluster.ray_setup import embedded_ray

        class Actor:
            def describe(self):
                return os.environ["CUDA_VISIBLE_DEVICES"], psutil.Process().parent().name() == "raylet"

        with embedded_ray(cpus=2, gpus=2):
            import ray

            first = ray.remote(num_gpus=1)(Actor).remote()
            print(*ray.get(first.describe.remote()))
            [forks] = [child for child in psutil.Process().children() if "ray_forks" in str(child.cmdline())]
            forks.kill()
            second = ray.remote(num_gpus=1)(Actor).remote()
            print(*ray.get(second.describe.remote()))
        """,
    )
    job = {
        "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
        "RAY_JOB_CONFIG_JSON_ENV_VAR": '{"runtime_env": {"env_vars": {"A": "b"}}, "metadata": {}}',
    }
    first, second = project.run(sys.executable, "app.py", CUDA_VISIBLE_DEVICES="3,5", **job).stdout.splitlines()
    assert {first[0], second[0]} == {"3", "5"}
    assert second.endswith("True")


@pytest.mark.slow
@pytest.mark.parametrize("ops_import_ray", [False, True])
@pytest.mark.parametrize("version", ["oldest", "installed"])
def test_a_sweep_names_no_address_but_loopback(project, version, ops_import_ray):
    """No route leads out, so a Ray that escaped its patches would show in the trace and reach nothing."""
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not all(map(shutil.which, ("strace", "ip", "unshare"))) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs root, strace, ip and unshare")
    if version == "oldest":
        if not OLDEST_RAY.exists():
            pytest.skip(f"needs Ray 2.52.0 in {OLDEST_RAY}, where .ci/run puts it")
        project.environment["PYTHONPATH"] = str(OLDEST_RAY)
    if ops_import_ray:
        project.write("ops.py", f"import ray\n{OPS}")
    trace = "strace -f -s 300 --seccomp-bpf --trace=bind,listen,connect,sendto,execve --output=trace"
    project.run(*isolated, "sh", "-c", f'ip link set lo up; {trace} "$@"', "sh", *SWEEP)

    assert list(project.entries()) == ["ops.double(f32[8])"]
    calls = (project.path / "trace").read_text()
    # Ray 2.52 finds free ports by binding to all addresses. It must not then listen there.
    last_bind = {}
    for process, call in (line.split(maxsplit=1) for line in calls.splitlines()):
        if call.startswith("bind("):
            last_bind[process] = call
        assert not (call.startswith("listen(") and '"0.0.0.0"' in last_bind[process])
    calls = re.sub(r'bind\(.*"0.0.0.0".*', "", calls)
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(.*?)"', calls))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls
    assert not re.search(r'execve\("[^"]*/python[\d.]*", .*/(dashboard|agent)/', calls)
    assert (f'execve("{OLDEST_RAY}/ray/core' in calls) == (version == "oldest")
