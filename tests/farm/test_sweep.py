"""The whole path on a real embedded Ray."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import cubejit

OPS = """
import os, time
import numpy as np
import cubefarm as cf
import cubejit as cj

scale = cf.TunableSet("scale", key=lambda x, by: (x.dtype, cf.anchor(len(x))), reference=lambda x, by: x * by)
kernel = cj.Source("scale.cpp", "scale")

@scale.tunable
def slow(x, by):
    time.sleep(0.004)
    return x * by

@scale.tunable(space={"PAUSE": [2000, 0, 1000], "UNUSED": [1, 2]})
def native(x, by, **config):
    if not x.flags.c_contiguous:
        raise cf.Unsupported("needs a dense array")
    y = np.empty_like(x)
    kernel.launch(y, x, len(x), by, defines=config)
    return y

total = cf.TunableSet("total")

@total.tunable(space={"pause": [0.002, 0]})
def add(*terms, pause):
    assert len(os.sched_getaffinity(0)) == int(os.environ["OPENBLAS_NUM_THREADS"])
    time.sleep(pause)
    return sum(terms)
"""
SOURCE = """
#include "factor.h"
extern "C" int usleep(unsigned);
void scale(float* y, const float* x, long n, float by) {
    if (PAUSE) usleep(PAUSE);
    for (long i = 0; i < n; i++) y[i] = x[i] * by * FACTOR;
}
"""
SCALES = ["ops.scale(f32[1000], 3.0)", "ops.scale(f32[900], 3.0)", "ops.scale(f32[64].strides(2), 3.0)"]
TOTALS = [f"ops.total({', '.join(['f32[8]'] * count)})" for count in range(13)]
CORES = len(os.sched_getaffinity(0))


def write_project(project, calls):
    project.write("ops.py", OPS)
    project.write("scale.cpp", SOURCE)
    project.write("factor.h", "#define FACTOR 1")
    project.write("calls.txt", "\n".join(calls))


@pytest.fixture(scope="module")
def swept(module_project):
    write_project(module_project, SCALES + TOTALS)
    module_project.write("compiler", '#!/bin/sh\necho "$@" >>"$(dirname "$0")/compiles"\nexec g++ "$@"')
    (module_project.path / "compiler").chmod(0o755)
    (module_project.path / "tmp").mkdir()
    module_project.result = module_project.settled_sweep(
        CXX=str(module_project.path / "compiler"), CUBEJIT_CACHE_DIR="built", TMPDIR=str(module_project.path / "tmp")
    )
    return module_project


def test_the_fastest_variant_wins_each_call(swept):
    entries = swept.entries()
    assert sorted(entries) == sorted(SCALES + TOTALS)
    assert [(entries[call]["tunable"], entries[call]["config"].get("PAUSE")) for call in SCALES] == [
        ("native", 0),
        ("native", 0),
        ("slow", None),
    ]
    first = entries[SCALES[0]]
    assert (first["op"], first["caches"], first["serves_key"]) == ("ops.scale", "warm", True)
    assert {"device", "time_us", "spread", "default_us"} <= first.keys()


def test_no_temporary_file_is_left(swept):
    assert not list((swept.path / "tmp").iterdir())


def test_tunables_take_0_to_12_inputs(swept):
    entries = swept.entries()
    assert [entries[call]["config"] for call in TOTALS] == [{"pause": 0}] * 13


def test_progress_is_plain_lines_and_the_end_a_table(swept):
    assert "\x1b" not in swept.result.stderr + swept.result.stdout
    assert f"[{len(SCALES + TOTALS)}/{len(SCALES + TOTALS)}]" in swept.result.stderr
    assert any(line.startswith(SCALES[0]) and "x  native" in line for line in swept.result.stdout.splitlines())


@pytest.mark.skipif(CORES < 2, reason="needs two cores")
def test_several_devices_work(swept):
    assert swept.result.stdout.count(" tried ") >= 2


def test_a_binary_is_built_once(swept):
    compiles = [line for line in (swept.path / "compiles").read_text().splitlines() if " -c " in line]
    assert len(compiles) == 6 + 1  # and the guarded allocator


def test_an_app_runs_the_choices_with_no_ray_and_no_compiler(swept, tmp_path):
    app = """
        import sys, numpy as np, ops
        for n in (1000, 700, 100):
            x = np.arange(n, dtype=np.float32)
            assert np.array_equal(ops.scale(x, 3.0), x * 3)
            print(ops.scale.choice(x, 3.0).tunable, ops.scale.choice(x, 3.0).tuned)
        assert "ray" not in sys.modules
    """
    result = swept.python(app, CUBEFARM_CACHE="out/tune.msgpack", PATH="", CUBEJIT_CACHE_DIR=str(tmp_path))
    assert result.stdout.split() == ["native", "True", "native", "True", "slow", "False"]
    assert not list(tmp_path.iterdir())


def test_a_second_sweep_has_nothing_to_do(swept):
    before = (swept.path / "out/journal.msgpack").read_bytes(), swept.entries()
    (swept.path / "out/tune.msgpack").write_bytes(b"")
    assert "all was up to date" in swept.sweep().stdout
    assert ((swept.path / "out/journal.msgpack").read_bytes(), swept.entries()) == before


def test_an_edit_measures_again_only_what_it_changed(project):
    write_project(project, [SCALES[0], TOTALS[2]])
    project.settled_sweep()
    before = len(project.outcomes()), project.entries()
    project.write("factor.h", "#define FACTOR 2")
    assert "native PAUSE=2000 UNUSED=1 (and 5 more): wrong" in project.sweep().stdout
    assert Counter(outcome.tunable for _, outcome in project.outcomes()) == {"slow": 1, "native": 12, "add": 2}
    assert project.entries()[SCALES[0]]["tunable"] == "slow"
    assert project.entries()[TOTALS[2]] == before[1][TOTALS[2]]


@pytest.mark.slow
def test_another_cubejit_makes_shipped_binaries_stale_and_a_sweep_replaces_them(project):
    write_project(project, [SCALES[0], TOTALS[2]])
    project.settled_sweep()
    before = len(project.outcomes())
    shutil.copytree(Path(cubejit.__file__).parent, project.path / "newer/cubejit")
    project.edit("newer/cubejit/program.py", "json.dumps(parts)", "json.dumps([parts])")
    project.environment["PYTHONPATH"] = str(project.path / "newer")
    assert "no binary of" in project.cubefarm("check", "out/tune.msgpack", status=1).stdout
    assert TOTALS[2] not in project.sweep().stderr
    assert len(project.outcomes()) == before
    project.cubefarm("check", "out/tune.msgpack")


@pytest.mark.slow
def test_a_winner_that_leaves_the_space_gives_way_to_the_next(project):
    write_project(project, SCALES[:1])
    project.sweep()
    winner = project.entries()[SCALES[0]]["config"]["UNUSED"]
    project.edit("ops.py", '"UNUSED": [1, 2]', f'"UNUSED": [{3 - winner}]')
    project.sweep()
    assert project.entries()[SCALES[0]]["config"] == {"PAUSE": 0, "UNUSED": 3 - winner}


def test_calls_without_a_choice_say_why_and_the_rest_is_written(project):
    project.write(
        "ops.py",
        """
        import numpy as np, cubefarm as cf
        broken = cf.TunableSet("broken", reference=lambda x: x)
        @broken.tunable(space={"n": [1, 2, 3]})
        def only(x, n):
            raise ValueError("first line\\nsecond line") if n > 1 else KeyError()
        empty = cf.TunableSet("empty")
        empty.tunable(np.zeros_like)
        fussy = cf.TunableSet("fussy")
        @fussy.tunable(space={"block": [7, 5]})
        def blocks(x, block):
            if len(x) % block:
                raise cf.Unsupported("whole blocks")
            return -x
        """,
    )
    project.write("calls.txt", "ops.broken(f32[4])\nops.empty(f32[400])\nops.fussy(f32[10])")
    errors = project.sweep(status=1).stderr
    assert "no variant works (3 crashed)" in errors
    assert "ValueError: first line\nsecond line" in errors
    assert "all zero" in errors
    assert [entry["config"] for entry in project.entries().values()] == [{"block": 5}]


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("opss.scale(f32[4], 1)", [], "calls.txt:2: no module opss .*did you mean ops"),
        ("ops.scal(f32[4], 1)", [], "calls.txt:2: ops has no TunableSet named scal; did you mean scale"),
        ("faulty.op(1)", [], r"calls.txt:2: importing faulty failed: ZeroDivisionError.*faulty.py:1"),
        ("ops.scale(f32[4])", [], "calls.txt:2: .*missing a required argument: 'by'"),
        ("cubeops.matmul(f32[3, 3])", [], "calls.txt:2: .*missing a required argument: 'b'"),
        ("", ["--skip", "nativ"], "did you mean native"),
        ("", ["--threads", "9999"], "more than the"),
        ("", ["--budget", "-1"], "--budget"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(project, line, options, cause):
    write_project(project, [SCALES[0], line])
    project.write("faulty.py", "1 / 0")
    result = project.sweep(*options, status=2)
    assert "Traceback" not in result.stderr
    assert re.search(cause, result.stderr)


def test_a_call_too_large_for_the_device_is_refused_before_ray_starts(project):
    write_project(project, ["ops.scale(f32[1000000000000], 3.0)"])
    project.write("broken/ray.py", "raise AssertionError")
    assert "its arrays take 3,725.3 GiB" in project.sweep(status=1, PYTHONPATH=str(project.path / "broken")).stderr


def test_a_missing_compiler_says_what_to_install(project):
    write_project(project, SCALES)
    assert "install g++" in project.sweep(status=2, PATH="").stderr


def test_devices_lists_each_core(project):
    lines = project.cubefarm("devices", "--device", "cpu").stdout.splitlines()
    assert 1 <= len(lines) <= CORES
    assert "1 thread" in lines[0]


SLOW = """
import time, pathlib, cubefarm as cf
op = cf.TunableSet("op", reference=lambda x: -x)
@op.tunable(space={"n": range(6)})
def pause(x, n):
    if len(x) > 8 and n == 5 and pathlib.Path("hold").exists():
        pathlib.Path("held").touch()
        time.sleep(100)
    return -x
"""


@pytest.fixture
def held_sweep(project):
    """A sweep that has finished one call and is stuck in another."""
    project.write("ops.py", SLOW)
    project.write("calls.txt", "ops.op(f32[8])\nops.op(f32[80])")
    project.write("hold", "")
    sweep = project.start(sys.executable, "-m", "cubefarm", "sweep", "calls.txt", "--out", "out", "--timeout", "200")
    assert "ops.op(f32[8])" in sweep.stderr.readline()
    while not (project.path / "held").exists():
        time.sleep(0.02)
    (project.path / "hold").unlink()
    processes = psutil.Process(sweep.pid).children(recursive=True)
    yield sweep, processes
    sweep.kill()
    sweep.communicate()


def outlive(processes):
    for _ in range(200):
        alive = []
        for process in processes:
            try:
                alive += [process] * (process.status() != psutil.STATUS_ZOMBIE)
            except psutil.NoSuchProcess:
                continue
        if not alive:
            break
        time.sleep(0.05)
    return alive


def test_the_embedded_ray_is_closed_and_a_second_sweep_is_refused(project, held_sweep):
    sweep, processes = held_sweep
    sockets = [socket for process in (psutil.Process(sweep.pid), *processes) for socket in process.net_connections()]
    addresses = {address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address}
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    scripts = " ".join(" ".join(process.cmdline()) for process in processes if "raylet" not in process.name())
    assert "dashboard" not in scripts
    assert {process.nice() for process in processes} == {psutil.Process().nice()}
    server = next(process for process in processes if process.name() == "gcs_server")
    port = next(socket.laddr.port for socket in server.net_connections() if socket.status == "LISTEN")
    stranger = f"import ray; ray._raylet.GcsClient(address='127.0.0.1:{port}').internal_kv_get(b'x', None)"
    refusal = project.python(stranger, status=1, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="0" * 64, HOME=str(project.path))
    assert "AuthenticationError" in refusal.stderr
    assert server.environ()["RAY_AUTH_TOKEN"].encode() not in (project.path / "out/journal.msgpack").read_bytes()
    assert "in use by another sweep" in project.sweep(status=2).stderr


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_no_process_and_resumes(project, held_sweep, interruption):
    sweep, processes = held_sweep
    folder = Path(re.search(r"/tmp/cubefarm-\w+", " ".join(processes[0].cmdline()))[0])
    assert folder.stat().st_mode & 0o077 == 0
    os.killpg(sweep.pid, interruption) if interruption == signal.SIGINT else sweep.kill()
    sweep.wait()
    assert not outlive(processes)
    for _ in range(200):
        time.sleep(0.05 * folder.exists())
    assert not folder.exists()
    if interruption == signal.SIGINT:
        assert sweep.returncode == 130
        assert "raylet" not in sweep.stderr.read()
        assert list(project.entries()) == ["ops.op(f32[8])"]
    project.sweep()
    assert len(project.entries()) == 2
    assert set(Counter((call, outcome.config["n"]) for call, outcome in project.outcomes()).values()) == {1}


@pytest.mark.parametrize("blow", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_killed_or_frozen_actors_cost_no_variant(project, held_sweep, blow):
    sweep, processes = held_sweep
    for process in processes:
        if process.name().startswith("ray::DeviceActor"):
            process.send_signal(blow)
    assert sweep.wait() == 0
    assert "was lost" in sweep.stderr.read()
    assert not outlive(processes)
    assert [outcome.status for _, outcome in project.outcomes()] == ["ok"] * 12


def test_a_terminal_gets_a_live_panel(project):
    project.write("ops.py", SLOW.replace("    return -x", "    time.sleep(0.03)\n    return -x"))
    project.write("calls.txt", "ops.op(f32[8])")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "cubefarm", "sweep", "calls.txt", "--out", "out", "--device", "cpu"]
    sweep = subprocess.Popen(
        command, cwd=project.path, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    screen = b""
    while b"Wrote" not in screen:
        screen += os.read(ours, 1 << 16)
    assert sweep.wait() == 0
    os.close(ours)
    assert b"0 of 1 calls done" in screen
    assert b" best " in screen


def test_an_edit_during_a_sweep_stops_it_before_anything_is_misfiled(project, held_sweep):
    sweep, processes = held_sweep
    project.edit("ops.py", "return -x", "return x")
    for process in processes:
        if process.name().startswith("ray::DeviceActor"):
            process.kill()
    assert sweep.wait() == 2
    assert "ops.py was edited during the sweep" in sweep.stderr.read()
    assert {outcome.status for _, outcome in project.outcomes()} == {"ok"}


@pytest.mark.slow
def test_a_sweep_resumes_after_a_full_disk(project):
    project.write("ops.py", SLOW)
    project.write("calls.txt", "".join(f"ops.op(f32[{n}])\n" for n in range(1, 9)) + "ops.op(f32[1000000, 1000000])")
    (project.path / "out").mkdir()
    private = ["unshare", "--mount", "sh", "-ec"]
    if project.run(*private, "mount -t tmpfs tmpfs out", status=None).returncode:
        pytest.skip("needs root, to mount a small disk")
    sweep = f"{sys.executable} -m cubefarm sweep calls.txt --out out --device cpu"
    script = (
        f"mount -t tmpfs -o size=4k tmpfs out; {sweep} || echo $?; mount -o remount,size=9m out; {sweep} || echo $?"
    )
    result = project.run(*private, script)
    assert result.stdout.split()[0] == "2"
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout.count("x  pause n=") == 8
    assert "its arrays take 3,725.3 GiB" in result.stderr
