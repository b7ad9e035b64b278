"""The identity of a device. Timings are comparable, and entries apply, only where it is equal."""

from typing import NamedTuple

from cubefarm.util.text import counted


class Device(NamedTuple):
    kind: str  # the name of its backend
    model: str
    target: str  # the GPU's architecture, or the CPU's instruction sets
    threads: int = 0  # of a device that is made of the host's cores

    def __str__(self) -> str:
        if not self.threads:
            return f"{self.model} ({self.target})"
        return f"{self.model} ({self.target}, {counted(self.threads, 'thread')})"
