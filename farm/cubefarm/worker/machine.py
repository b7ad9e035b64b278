"""The devices of this machine, and how its cores and memory are shared among them."""

import os
from contextlib import ExitStack
from glob import glob
from importlib.util import find_spec
from pathlib import Path

import psutil

from cubefarm.backends.device import Device, this_cpu, this_gpu
from cubefarm.errors import BadInput
from cubefarm.worker.claims import claim
from cubefarm.worker.settings import Allocation
from cubejit import MissingToolchain
from cubejit.cuda import driver

_FEWEST_WHOLE_CORES = 4  # a smaller machine gains more from its second threads than it loses to their noise
_MEMORY_SHARE = 0.8

_claims: list[ExitStack] = []  # held until the process ends


def has_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and bool(glob("/dev/nvidia[0-9]*") or glob("/dev/dxg"))


def devices(kind: str, threads: int) -> list[Device]:
    if kind == "cpu":
        if (cores := usable_cores(threads)) < threads:
            raise BadInput(f"--threads {threads} is more than the {cores} cores here")
        return [this_cpu(threads)] * (cores // threads)
    count = driver.check(driver.api().cuDeviceGetCount())
    if not find_spec("cupy"):
        raise MissingToolchain(
            "CuPy was not found: install cubefarm's cuda extra, as with pip install '.[cuda]' in a clone"
        )
    return list(map(this_gpu, range(count)))


def usable_cores(threads: int) -> int:
    return int(min(len(timing_cores(threads)), max(_container_limit("cpu.max"), 1)))


def timing_cores(threads: int) -> list[int]:
    """One hardware thread of each core, since two on one core slow each other."""
    allowed = sorted(os.sched_getaffinity(0))
    siblings = {cpu: Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in allowed}
    whole = {path.read_text() if path.exists() else cpu: cpu for cpu, path in reversed(siblings.items())}
    return sorted(whole.values()) if len(whole) >= max(_FEWEST_WHOLE_CORES, threads) else allowed


def claim_seat(machine: str, kind: str, threads: int, count: int) -> Allocation | None:
    """One of the `count` seats of a machine that no other process holds, if any is left."""
    memory = memory_share(count)
    if kind == "cpu":
        cores = timing_cores(threads)
        for start in range(0, len(cores) - threads + 1, threads):
            if _claim([f"{machine} core {core}" for core in cores[start : start + threads]]):
                return Allocation(kind, tuple(cores[start : start + threads]), (), memory)
        return None
    cores = sorted(os.sched_getaffinity(0))
    for place in range(count):
        if _claim([f"{machine} gpu {place}"]):
            host, *spare = cores[place % len(cores) :: count]
            return Allocation(kind, (host,), tuple(spare), memory)
    return None


def parts_of(seat: Allocation) -> tuple[str, ...]:
    """Names for what it times on, the same in every process."""
    if seat.kind == "cuda":
        return (f"gpu {os.environ['CUDA_VISIBLE_DEVICES']}",)
    return tuple(f"core {core}" for core in seat.cores)


def room(kind: str, count: int) -> int:
    """The bytes that a call's arrays may take on each of `count` seats. A CPU needs as much again to check them."""
    if kind == "cpu":
        return memory_share(count) // 2
    api = driver.api()
    handles = (driver.check(api.cuDeviceGet(gpu)) for gpu in range(count))
    return max(driver.check(api.cuDeviceTotalMem(handle)) for handle in handles)


def memory_share(sharers: int) -> int:
    return int(_MEMORY_SHARE * min(psutil.virtual_memory().available, _container_limit("memory.max")) / sharers)


def _container_limit(name: str) -> float:
    """In bytes or cores."""
    path = Path("/sys/fs/cgroup", name)
    amount, period, *_ = *(path.read_text() if path.exists() else "max").replace("max", "inf").split(), 1
    return float(amount) / float(period)


def _claim(names: list[str]) -> bool:
    if held := claim(names):
        _claims.append(held)
    return held is not None
