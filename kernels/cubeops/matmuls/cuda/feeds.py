"""A ring of stages that TMA fills and wgmma reads."""

from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.cuda.job import Job, Side, ordered
from cubeops.matmuls.cuda.tiling import DEPTH_BYTES, Panels


def _panels(side: Side, size: int) -> Panels:
    return Panels(*ordered(size, DEPTH_BYTES // side.type.bytes, side.dense != "k"), side.type.bytes)


def tiles_of(job: Job, side: Side, size: int, sharers: int) -> cj.Tiles:
    """Each of the cubes that share a tile fetches some lines of each panel."""
    panels, swap = _panels(side, size), side.dense != "k"
    batches = side.batch_shape(job.batches)
    shape = *batches, *ordered(side.size, job.k, swap)
    strides = *side.batch_strides, side.pitch, 1
    box = *[1] * len(batches), panels.lines // sharers, panels.width
    # Along k, a miss also brings in the next stage's part of the line, so memory is read in longer runs.
    prefetch = DEPTH_BYTES * (1 if swap else 2)
    return cj.Tiles(box, panels.swizzle, shape, strides, prefetch=prefetch, tf32=side.type is cj.tf32)


def prefetch_map(map: Any) -> None:
    cj.ptx("prefetch.tensormap [$0];", cj.tensor_map_address(map), model=lambda address: None)


class Feed(NamedTuple):
    """In a kernel: one operand's stages."""

    map: Any
    side: Side
    panels: Panels
    memory: cj.Array
    is_read_once: bool

    @classmethod
    def of(cls, map: Any, side: Side, size: int, stages: int, is_read_once: bool) -> "Feed":
        panels = _panels(side, size)
        return cls(map, side, panels, panels.allocate(side.type, stages), is_read_once)

    def fetch(self, stage: Any, batch: list[Any], outer: Any, k: Any, barrier: Any) -> None:
        (lines, run, _), width, mine = self.panels, self.panels.width, self.map.box[-2]
        first, multicast = (cj.i32(cj.CUBE_POS_CLUSTER) * mine, 0b11) if mine < lines else (0, None)
        batch = [cj.select(stride != 0, at, 0) for at, stride in zip(batch, self.side.batch_strides, strict=True)]
        line, place = ordered(outer, k, self.side.dense != "k")
        target = self.memory.pointer(cj.i32(stage) * (lines * run) + first * width)
        for at in range(0, run, width):
            start = *batch, line + first, place + at
            cj.tma_load(target + at * lines, self.map, start, barrier, multicast, evict_first=self.is_read_once)

    def descriptor(self, outer: Any) -> Any:
        """Of the first stage, from a multiple of 64 on."""
        return cj.wgmma_descriptor(self.memory.pointer(self.distance(0, outer, 0)), transposed=self.side.dense != "k")

    def distance(self, stage: Any, outer: Any, k: int) -> Any:
        (lines, run, size), is_along_k = self.panels, self.side.dense == "k"
        return stage * (lines * run) + outer * (DEPTH_BYTES // size) + k * (1 if is_along_k else self.panels.width)


class Ring(NamedTuple):
    """In a kernel: the barriers by which stages pass between the unit that fetches and the planes that multiply.

    A `turn` counts the stages that a cube has used.
    """

    full: Any
    empty: Any
    sharers: int

    @cj.function
    def init(self, readers: int, plane: Any) -> None:
        """A plane sets one barrier at a time, so two share the work."""
        for index, barriers, arrivals in (0, self.full, 1), (1, self.empty, readers * self.sharers):
            if plane == index and cj.plane_elect():
                for barrier in barriers:
                    barrier.init(arrivals)

    def wait_until_empty(self, turn: Any) -> Any:
        lap, stage = divmod(turn, len(self.full))
        self.empty[stage].wait_parity(lap + 1)
        return stage

    def wait_until_full(self, turn: Any) -> Any:
        lap, stage = divmod(turn, len(self.full))
        self.full[stage].wait_parity(lap)
        return stage

    @cj.function
    def release(self, stage: Any) -> None:
        """For the whole plane, in each cube that fetches into the stage."""
        if cj.i32(cj.UNIT_POS_PLANE) < self.sharers:
            if self.sharers > 1:
                self.empty[stage].arrive_in(cj.UNIT_POS_PLANE)
            else:
                self.empty[stage].arrive()
