"""The few free choices of the sm_90a kernel, and all that follows from them."""

import math
from typing import NamedTuple

import cubejit as cj
from cubeops.matmuls.cuda.job import Job, ordered

DEPTH_BYTES = 128  # of a stage: one swizzle
WGMMA_ROWS = 64
_SHARED_BYTES, _RESERVED_BYTES = 228 << 10, 2 << 10  # of a multiprocessor; for a cube's barriers and the driver
_USUAL_OUTLET_BYTES = 32 << 10
_MOST_STAGES = 12


class Panels(NamedTuple):
    """A tile in shared memory as TMA and wgmma want it: its lines cut into panels that are one swizzle wide."""

    lines: int
    run: int
    element_bytes: int

    @property
    def width(self) -> int:
        return math.gcd(self.run, DEPTH_BYTES // self.element_bytes)

    @property
    def swizzle(self) -> int:
        return self.width * self.element_bytes if self.width * self.element_bytes >= 32 else 0

    def allocate(self, type: cj.Type, count: int) -> cj.Array:
        return cj.shared(type, count, self.run // self.width, self.lines, self.width, swizzle=self.swizzle)


class Tiling(NamedTuple):
    rows: int
    columns: int
    swap: bool = False  # the tile's rows are the result's columns
    pair: bool = False  # two cubes of a cluster, one above the other, each fetch half of the columns for both
    alternate: bool = False  # two warpgroups have a tile each, and one multiplies while the other stores
    parts: int = 1  # of k, as the cubes of a cluster
    residents: int = 1  # cubes on a multiprocessor
    streams: bool = False  # the call's second operand is read once, so L2 need not keep it
    most_stages: int = _MOST_STAGES

    @property
    def team(self) -> int:
        """The warpgroups that share a tile."""
        return 1 if self.alternate or self.rows == WGMMA_ROWS else 2

    @property
    def consumers(self) -> int:
        return 2 if self.alternate else self.team

    @property
    def sharers(self) -> int:
        return 2 if self.pair else 1

    def sums(self, job: Job) -> int:
        """A unit's registers for them: fp8 needs two sets."""
        return self.rows // self.team * self.columns // cj.WARPGROUP_DIM * (2 if job.is_fp8 else 1)

    def traded_registers(self, job: Job) -> tuple[int, ...]:
        """A unit's in the warpgroup that fetches and in the two that multiply, if those need more than a third each.

        They add up to the 3 x 168 of the launch. Any more, and a warpgroup would wait for them for ever.
        """
        if self.consumers == 1 or self.sums(job) <= 96:
            return ()
        return (24, 240) if self.sums(job) > 176 else (40, 232)

    def units(self, job: Job) -> int:
        """Only a whole warpgroup can give its registers away. Else one plane is enough to fetch."""
        return self.consumers * cj.WARPGROUP_DIM + (cj.WARPGROUP_DIM if self.traded_registers(job) else 32)

    def fits(self, job: Job, out_bytes: int) -> bool:
        """The limits on sums leave enough registers for the rest, of which scales and other result types need more."""
        is_lean = job.is_fp8 or (job.element_bytes == out_bytes == 2 and not any(job.scales.kinds))
        if self.residents > 1:
            most = 64 // self.consumers
        else:
            most = 96 if self.parts > 1 else 192 if self.consumers == 2 and is_lean else 128
        stages, room = self.stages(out_bytes), max(self.rows, self.columns) * DEPTH_BYTES
        has_room = self.parts == 1 or stages * room >= 4 * (self.rows * self.columns + 8 * max(self.rows, self.columns))
        return self.sums(job) <= most and stages >= 3 and has_room

    def stages(self, out_bytes: int) -> int:
        least, whole = (self._outlet_bytes(columns, out_bytes) for columns in (16, self.columns))
        outlet = max(min(whole, _USUAL_OUTLET_BYTES), least) if self.parts == 1 else 0
        return min((self._room - outlet) // self._stage_bytes, self.most_stages)

    def outlet(self, out_bytes: int) -> Panels:
        """What a warpgroup stores at a time, laid out like the result: as many of its columns as there is room for."""
        room = self._room - self.stages(out_bytes) * self._stage_bytes
        fitting = (at for at in range(16, self.columns + 1, 16) if self._outlet_bytes(at, out_bytes) <= room)
        columns = max(at for at in fitting if self.columns % at == 0)
        return Panels(*ordered(self.rows // self.team, columns, self.swap), out_bytes)

    @property
    def _room(self) -> int:
        return _SHARED_BYTES // self.residents - _RESERVED_BYTES

    @property
    def _stage_bytes(self) -> int:
        return (self.rows + self.columns) * DEPTH_BYTES

    def _outlet_bytes(self, columns: int, out_bytes: int) -> int:
        return self.rows * (2 if self.alternate else 1) * columns * out_bytes
