"""What code generation needs to know about a device."""

from collections.abc import Sequence
from operator import index
from typing import NamedTuple

from cubejit.errors import Unsupported
from cubejit.lowering import Op

Dim3 = tuple[int, int, int]
Sizes = int | Sequence[int]
PLANE_DIM = 32
MAX_UNITS = 1024
MAX_CLUSTER = 8
_MAX_GRID = (2**31 - 1, 65535, 65535)
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}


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

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that a cube can have on a GPU."""
        return _SHARED_KIB.get(self.sm, 99) << 10

    def has(self, op: Op) -> bool:
        if not self.is_cuda:
            return op.cpu is not None
        is_in_range = op.lowest_sm <= self.sm <= (op.highest_sm or self.sm)
        return (op.cuda, op.ptx) != (None, None) and is_in_range and (self.name[-1] in "af" or not op.is_specific)

    def require(self, op: Op) -> None:
        if not self.has(op):
            needs = f": it needs {op.architectures}" if op.lowest_sm else ""
            raise Unsupported(f"{self.name if self.is_cuda else 'the CPU'} has no {op.name}{needs}")


def check_grid(grid: Dim3) -> None:
    if any(size > most for size, most in zip(grid, _MAX_GRID, strict=True)):
        raise Unsupported(f"a grid of {grid} is past CUDA's limit of {_MAX_GRID}")


def three_sizes(sizes: Sizes, name: str, least: int) -> Dim3:
    if type(sizes) is int and sizes >= least:
        return sizes, 1, 1
    try:
        given = list(map(index, sizes)) if isinstance(sizes, Sequence) else [index(sizes)]
    except TypeError:
        raise TypeError(f"{name} must be whole numbers, not {sizes!r}") from None
    if not 1 <= len(given) <= 3 or min(given) < least:
        raise ValueError(f"{name} must be one to three sizes of {least} or more, not {sizes}")
    x, y, z = [*given, 1, 1][:3]
    return x, y, z
