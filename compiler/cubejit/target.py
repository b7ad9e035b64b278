"""What code generation needs to know about a device."""

import re
from functools import cache
from typing import NamedTuple

from cubejit.cpu import host

PLANE_DIM = 32
MAX_UNITS = 1024


class Target(NamedTuple):
    name: str  # as in Program.target
    sm: int = 0  # 90 for sm_90a, and 0 for a CPU
    features: frozenset[str] = frozenset()  # a CPU's instruction sets

    @property
    def is_cuda(self) -> bool:
        return self.sm > 0

    @property
    def has_avx512(self) -> bool:
        return {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= self.features

    @property
    def line_bytes(self) -> int:
        """The widest line that is one register, or on a GPU one load."""
        return 64 if self.has_avx512 else 32 if "avx2" in self.features else 16

    @property
    def line_registers(self) -> int:
        """How many such lines a unit can keep in registers."""
        return 16 if "sse2" in self.features and not self.has_avx512 else 32


@cache
def target_named(name: str) -> Target:
    """`name` is "cpu" for this machine's processor, or an architecture such as "sm_90a"."""
    if match := re.fullmatch(r"sm_(\d{2,3})[af]?", name):
        return Target(name, int(match[1]))
    if name in ("cpu", host.target()):
        return Target(host.target(), features=host.instruction_sets())
    raise ValueError(f'the target {name!r} is neither "cpu" nor an architecture such as "sm_90a"')
