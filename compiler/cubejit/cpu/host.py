"""What this machine's processor is, and how many threads a launch may use."""

import os
import platform
import re
from contextvars import ContextVar
from functools import cache
from itertools import takewhile

from cubejit.program import digest_of

# The flags that a compiler can use. The rest vary with the kernel, the microcode and the hypervisor.
_INSTRUCTION_SET = re.compile(
    r"(sse|ssse|avx|amx|apx|fma|bmi|sha|sve|sme|asimd).*"
    r"|f16c|gfni|v?aes|v?pclmulqdq|popcnt|abm|adx|movbe|bf16|i8mm|fphp|atomics|crc32"
)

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


@cache
def available_threads() -> int:
    """The cores that this process may use, capped by CUBEJIT_THREADS. Read once a process."""
    cores = len(os.sched_getaffinity(0))
    cap = os.environ.get("CUBEJIT_THREADS", "").strip() or str(cores)
    if not cap.isdigit() or int(cap) < 1:
        raise ValueError(f"CUBEJIT_THREADS is {cap!r}; it must be a whole number, 1 or more")
    return min(cores, int(cap))


def threads() -> int:
    """How many threads a launch uses now."""
    return thread_limit.get() or available_threads()


os.register_at_fork(after_in_child=available_threads.cache_clear)
