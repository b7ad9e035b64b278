"""What this machine's processor is, and how much of it and of its memory this process may use."""

import math
import os
import platform
import re
from contextvars import ContextVar
from functools import cache
from itertools import takewhile

from cubejit.cpu import cgroups
from cubejit.program import digest_of

# The flags that a compiler can use. The rest vary with the kernel, the microcode and the hypervisor.
_INSTRUCTION_SET = re.compile(
    r"(sse|ssse|avx|amx|apx|fma|bmi|sha|sve|sme|asimd).*"
    r"|f16c|gfni|v?aes|v?pclmulqdq|popcnt|abm|adx|movbe|bf16|i8mm|fphp|atomics|crc32"
)
_NO_MEMORY_LIMIT = 1 << 62  # version 1 of cgroups writes "no limit" as 2^63, less a page

# Set it to run this context's launches on fewer threads.
thread_limit: ContextVar[int] = ContextVar("thread_limit", default=0)


@cache
def _cpuinfo() -> dict[str, str]:
    with open("/proc/cpuinfo") as file:
        fields = [line.partition(":") for line in takewhile(str.strip, file)]
    return {name.strip(): value.strip() for name, _, value in fields}


def model() -> str:
    info = _cpuinfo()
    return info.get("model name") or f"{platform.machine()} {info.get('CPU implementer')}:{info.get('CPU part')}"


@cache
def instruction_sets() -> frozenset[str]:
    flags = _cpuinfo().get("flags") or _cpuinfo().get("Features", "")
    return frozenset(filter(_INSTRUCTION_SET.fullmatch, flags.split()))


@cache
def target() -> str:
    """Equal on two machines only if each can run the other's binaries."""
    return f"{platform.machine()}_{digest_of(' '.join(sorted(instruction_sets())).encode())[:8]}"


def cpu_quota() -> float:
    """How many cores' time this process's cgroups allow it, or infinity."""
    limits = [*cgroups.settings("cpu", "cpu.max"), *cgroups.settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((int(quota) / int(period) for quota, period in limits if quota.isdigit()), default=math.inf)


def memory_limit() -> float:
    """How many bytes this process's cgroups allow it, or infinity."""
    limits = [*cgroups.settings("memory", "memory.max"), *cgroups.settings("memory", "memory.limit_in_bytes")]
    amounts = [int(amount) for (amount,) in limits if amount.isdigit()]
    return min((amount for amount in amounts if amount < _NO_MEMORY_LIMIT), default=math.inf)


@cache
def available_threads() -> int:
    """The cores that this process may use, capped by its CPU quota and CUBEJIT_THREADS. Read once a process."""
    # A quota is rounded down: once it is spent, the kernel stops all the threads until the next period.
    cores = int(min(len(os.sched_getaffinity(0)), max(cpu_quota(), 1)))
    cap = os.environ.get("CUBEJIT_THREADS", "").strip() or str(cores)
    if not cap.isdigit() or int(cap) < 1:
        raise ValueError(f"CUBEJIT_THREADS is {cap!r}; it must be a whole number, 1 or more")
    return min(cores, int(cap))


def threads() -> int:
    """How many threads a launch uses now."""
    return thread_limit.get() or available_threads()


os.register_at_fork(after_in_child=available_threads.cache_clear)
