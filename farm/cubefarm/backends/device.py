"""The identity of a device. Timings are comparable, and entries apply, only where it is equal."""

from typing import NamedTuple

from cubejit.cpu import host
from cubejit.cuda import driver


class Device(NamedTuple):
    kind: str  # "cpu" or "cuda"
    model: str
    target: str  # the GPU's architecture, or the CPU's instruction sets
    threads: int = 0  # of a CPU

    def __str__(self) -> str:
        if self.kind == "cuda":
            return f"{self.model} ({self.target})"
        return f"{self.model} ({self.target}, {self.threads} thread{'s' if self.threads > 1 else ''})"


def this_cpu(threads: int) -> Device:
    return Device("cpu", host.model(), host.target(), threads)


def this_gpu(ordinal: int) -> Device:
    return Device("cuda", driver.model(ordinal), driver.target(ordinal))
