import math
import os

import pytest

from cubejit.cpu import cgroups, host

NO_LIMIT = 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def lay_out(memberships, mounts, files):
        lines = [f"{30 + n} 1 0:1 {root} {tmp_path / at} rw - {rest}" for n, (root, at, rest) in enumerate(mounts)]
        for name, text in {"cgroup": memberships, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        host.available_threads.cache_clear()

    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.delenv("CUBEJIT_THREADS", raising=False)
    yield lay_out
    host.available_threads.cache_clear()


def test_the_tightest_limit_of_a_group_and_its_ancestors_counts(machine):
    files = {
        "fs/job/cpu.max": "250000 100000",
        "fs/job/step/cpu.max": "max 100000",
        "fs/job/memory.max": 4096,
        "fs/job/step/memory.max": 1024,
        "fs/other/cpu.max": "100000 100000",
    }
    machine("0::/job/step", [("/", "fs", "cgroup2 cgroup2 rw")], files)
    assert (host.cpu_quota(), host.available_threads(), host.memory_limit()) == (2.5, 2, 1024)


def test_version_1_in_a_container_that_sees_the_name_that_its_host_gave_it(machine):
    mounts = [("/docker/a", "cpu", "cgroup cgroup rw,cpu,cpuacct"), ("/docker/a", "memory", "cgroup cgroup rw,memory")]
    files = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/inner/cpu.cfs_quota_us": 50000,
        "cpu/inner/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": NO_LIMIT,
    }
    machine("3:cpuset:/\n2:cpu,cpuacct:/docker/a/inner\n1:memory:/docker/a\n0::/", mounts, files)
    assert (host.cpu_quota(), host.available_threads(), host.memory_limit()) == (0.5, 1, math.inf)


def test_with_no_cgroups_there_is_no_limit(machine):
    machine("0::/", [("/", "", "ext4 /dev/sda rw")], {})
    assert (host.cpu_quota(), host.available_threads(), host.memory_limit()) == (math.inf, 64, math.inf)
