"""The cores that a sweep may time on."""

import os
from pathlib import Path

from cubejit.cpu import host

_FEWEST_WHOLE_CORES = 4  # a smaller machine gains more from its second threads than it loses to their noise


def usable_cores(threads: int) -> int:
    """How many there are for devices of this many threads, within a container's quota."""
    return int(min(len(timing_cores(threads)), max(host.cpu_quota(), host.available_threads())))


def timing_cores(threads: int) -> list[int]:
    """One hardware thread of each core, since two on one core slow each other. All, if a device needs more."""
    allowed = sorted(os.sched_getaffinity(0))
    first_of_core: dict[str, int] = {}
    for cpu in allowed:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        first_of_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(first_of_core.values()) if len(first_of_core) >= max(_FEWEST_WHOLE_CORES, threads) else allowed
