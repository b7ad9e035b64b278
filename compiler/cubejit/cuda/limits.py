"""What a kernel's launch may ask for, checked alike with a GPU and without one."""

import math
from typing import NamedTuple

from cubejit.errors import Unsupported
from cubejit.target import MAX_UNITS, Dim3, check_grid

_MAX_BLOCK_DEPTH = 64


class Limits(NamedTuple):
    kernel: str
    threads: int  # of a block; it falls as registers rise
    shared_bytes: int  # beyond the kernel's static arrays

    def check_launch(self, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        if math.prod(block) > MAX_UNITS or block[2] > _MAX_BLOCK_DEPTH:
            raise Unsupported(f"a block has at most {MAX_UNITS} threads, {_MAX_BLOCK_DEPTH} along z, not {block}")
        if math.prod(block) > self.threads:
            raise Unsupported(f"{self.kernel} has registers for {self.threads} threads a block, not {block}")
        if shared_bytes > self.shared_bytes:
            raise Unsupported(f"{self.kernel} can have {self.shared_bytes} bytes of shared memory, not {shared_bytes}")
        check_grid(grid)

    def check_constant(self, name: str, size: int | None, given_bytes: int) -> None:
        if size is None:
            raise ValueError(f"{self.kernel}'s file has no __constant__ named {name}")
        if given_bytes > size:
            raise ValueError(f"the constant {name} holds {size} bytes, not {given_bytes}")
