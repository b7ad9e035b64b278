"""How a sweep deals with threads, budgets, passing failures, older files and a new kind of device."""

import json
import shutil
from collections import Counter
from pathlib import Path

import psutil
import pytest

import cubefarm
from cubejit.cpu import host

THREADS = host.available_threads()

THREADED = """
import subprocess, time
import numpy as np
import cubefarm as cf
import cubejit as cj

@cj.kernel
def kernel(x: cj.Tensor, y: cj.Tensor, block: int):
    for i in range(cj.CUBE_POS * block, min(cj.CUBE_POS * block + block, x.shape[0])):
        y[i] = -x[i]

cubes = cf.TunableSet("cubes")
@cubes.tunable
def native(x):
    kernel.launch(x, y := np.empty_like(x), 1000, cubes=len(x) // 1000 + 1)
    return y

blas = cf.TunableSet("blas")
blas.tunable(np.matmul)

from_1000 = cf.TunableSet("from_1000", key=lambda x: cf.anchor(len(x)))
@from_1000.tunable
def usual(x):
    time.sleep(0.002)
    return native(x) if len(x) >= 1000 else -x
from_1000.tunable(lambda x: -x, name="alone")

serial, servers, QUIET = cf.TunableSet("serial"), [], subprocess.DEVNULL
@serial.tunable
def with_a_server(x):
    if not servers:
        servers.append(subprocess.Popen(["sleep", "300"], start_new_session=True, stdout=QUIET, stderr=QUIET))
        with open("servers", "a") as file:
            print(servers[0].pid, file=file)
    time.sleep(0.001)
    return -x
"""


@pytest.fixture(scope="module")
def threaded(module_project):
    module_project.write("ops.py", THREADED)
    calls = "cubes(f32[100000])", "blas(f32[256, 256], f32[256, 256])", "serial(f32[8])", "from_1000(f32[600])"
    module_project.write("calls.txt", "\n".join(f"ops.{call}" for call in calls))
    module_project.sweep()
    return module_project


@pytest.mark.skipif(THREADS < 2, reason="needs two cores")
def test_a_written_call_that_can_use_threads_is_tuned_for_all_of_them_too(threaded):
    entries = json.loads(threaded.cubefarm("show", "out", "--json").stdout)["entries"]
    assert sorted((entry["op"], entry["threads"]) for entry in entries) == [
        ("ops.blas", 1),
        ("ops.blas", THREADS),
        ("ops.cubes", 1),
        ("ops.cubes", THREADS),
        ("ops.from_1000", 1),
        ("ops.from_1000", THREADS),
        ("ops.serial", 1),
    ]
    app = """
        import numpy as np, cubefarm as cf, ops
        ops.cubes(np.ones(100000, "f4")), ops.blas(*np.ones((2, 256, 256), "f4")), ops.serial(np.ones(8, "f4"))
        print(cf.stats()["hits"])
    """
    assert threaded.python(app, CUBEFARM_CACHE="out").stdout.strip() == "3"
    for pid in (threaded.path / "servers").read_text().split()[-1:]:
        psutil.Process(int(pid)).kill()  # the application's own


def test_no_process_that_a_variant_starts_outlives_the_sweep(project):
    project.write("ops.py", THREADED)
    project.write("calls.txt", "ops.serial(f32[8])")
    project.sweep()
    for pid in map(int, (project.path / "servers").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


PAUSES = """
import os, time
import cubefarm as cf

op = cf.TunableSet("op", key=lambda x: cf.anchor(len(x)))

@op.tunable(space={"pause": [0.04, 0.004, 0.0]})
def paused(x, pause):
    with open("runs", "a") as file:
        print(len(x), file=file)
    if not pause and os.path.exists("unmounted"):
        raise ImportError("libfast.so")
    time.sleep(pause)
    return -x
"""


@pytest.mark.slow
def test_a_spent_budget_costs_few_runs_says_so_and_a_retry_finds_what_failed_before(project):
    project.write("ops.py", PAUSES)
    project.write("calls.txt", "ops.op(f32[10])\nops.op(f32[100])")
    assert project.sweep("--budget", "0.001").stdout.count("search cut short") == 2
    assert max(Counter((project.path / "runs").read_text().split()).values()) <= 6
    assert not any(entry["searched"] for entry in project.entries().values())
    project.write("calls.txt", "ops.op(f32[10])")
    project.write("unmounted", "")
    project.sweep()
    assert project.entries()["ops.op(f32[10])"]["config"] == {"pause": 0.004}
    (project.path / "unmounted").unlink()
    project.sweep("--retry")
    assert project.entries()["ops.op(f32[10])"]["config"] == {"pause": 0.0}


@pytest.mark.parametrize("content", [b"\x84\xa6format\xaecubefarm cache", b"\xff\xfe{ not a cache", None])
def test_an_application_survives_whatever_its_variable_names(project, content):
    if content:
        (project.path / "damaged").write_bytes(content)
    app = """
        import cubefarm as cf
        op = cf.TunableSet("op")
        op.tunable(abs)
        print(op(-1), op(-2))
    """
    result = project.python(app, CUBEFARM_CACHE="damaged", PYTHONWARNINGS="always")
    assert (result.stdout.split(), result.stderr.count("TuningWarning"), "damaged" in result.stderr) == (
        ["1", "2"],
        1,
        True,
    )


TOY = '''
"""A kind of device that does everything in a nanosecond."""

from cubefarm.backends.cpu import CpuBackend
from cubefarm.backends.device import Device


class ToyClock:
    caches, runs_a_sample = "cold", 1

    def sample(self, work, expected, placement):
        return 1e-9 * work.function.keywords["nanoseconds"]


class ToyBackend(CpuBackend):
    kind = "toy"

    def identify(self, ordinal=None, threads=None):
        return Device("toy", "Toy", "wood", threads or 1)

    def clock(self, arrays):
        return ToyClock()


BACKEND = ToyBackend()
'''


def test_a_kind_of_device_is_added_in_one_file(project):
    shutil.copytree(Path(cubefarm.__file__).parent, project.path / "patched/cubefarm")
    project.write("patched/cubefarm/backends/toy.py", TOY)
    project.environment["PYTHONPATH"] = str(project.path / "patched")
    project.write(
        "ops.py",
        """
        import cubefarm as cf
        op = cf.TunableSet("op")
        op.tunable(lambda x, nanoseconds: -x, name="wooden", device="toy", space={"nanoseconds": [7, 3, 5]})
        """,
    )
    project.write("calls.txt", "ops.op(f32[8])")
    project.sweep(device="toy")
    (entry,) = project.entries().values()
    assert (entry["model"], entry["config"], entry["time_us"]) == ("Toy", {"nanoseconds": 3}, 0.003)
    app = "import numpy as np, ops; print(ops.op.choice(np.ones(8, 'f4')).config)"
    assert project.python(app, CUBEFARM_CACHE="out").stdout.strip() == "{'nanoseconds': 3}"
