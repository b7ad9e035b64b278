"""How this machine's cores and memory are shared among its devices."""

import os
import zlib
from contextlib import ExitStack

import psutil

from cubefarm.backends.base import Backend
from cubefarm.backends.cpu.cores import timing_cores
from cubefarm.worker.claims import claim
from cubefarm.worker.settings import Allocation
from cubejit.cpu import host

_MEMORY_SHARE = 0.8

_claims: list[ExitStack] = []  # held until the process ends


def claim_allocation(machine: str, backend: Backend, threads: int, count: int) -> Allocation | None:
    """The share of one of a machine's `count` devices that no other process holds, if any is left."""
    memory, allowed = memory_share(count), tuple(sorted(os.sched_getaffinity(0)))
    if backend.runs_on_cores:
        cores = timing_cores(threads)
        for start in range(0, len(cores) - threads + 1, threads):
            own = tuple(cores[start : start + threads])
            if _claim([f"{machine} core {core}" for core in own]):
                return Allocation(backend.kind, own, (), memory, allowed)
        return None
    usable = cores_within_quota(machine)
    for place in range(count):
        if _claim([f"{machine} {backend.kind} {place}"]):
            first, *spare = usable[place % len(usable) :: count]
            return Allocation(backend.kind, (first,), tuple(spare), memory, allowed)
    return None


def cores_within_quota(machine: str) -> tuple[int, ...]:
    """A container may see all of its host's cores, and have the time of a few. Then it takes that many.

    They start at a place that its Ray node's random id gives, or every container of the host would time on core 0.
    """
    allowed = sorted(os.sched_getaffinity(0))
    if (quota := host.cpu_quota()) >= len(allowed):
        return tuple(allowed)
    first = zlib.crc32(machine.encode()) % len(allowed)
    return tuple((allowed[first:] + allowed[:first])[: max(int(quota), 1)])


def memory_share(sharers: int) -> int:
    return int(_MEMORY_SHARE * min(psutil.virtual_memory().available, host.memory_limit()) / sharers)


def _claim(names: list[str]) -> bool:
    if held := claim(names):
        _claims.append(held)
    return held is not None
