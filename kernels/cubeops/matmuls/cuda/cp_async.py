"""Slices of an operand in shared memory, which the units fill: by 16-byte cp.async, or element by element."""

from typing import Any, NamedTuple

import cubejit as cj
from cubeops.matmuls.cuda.job import CHUNK_BYTES, Side, ordered

_BANKS_BYTES = 128


def _kept(value: Any) -> Any:
    """An i32 that stays in a register. Else the compiler works it out again in each round of a long loop."""
    return cj.ptx("mov.b32 $r, $0;", cj.i32(value), result=cj.i32, model=lambda same: same, memory=False)


class Stages(NamedTuple):
    """A ring of them. Each has lines along `dense`, whose chunks are swizzled so that 8 lines use all banks."""

    memory: cj.Array
    start: int
    size: int
    depth: int
    dense: str  # "k" or "outer"

    @property
    def chunk(self) -> int:
        return CHUNK_BYTES // self.memory.type.bytes

    def anchor(self, outer: Any, k: Any) -> Any:
        """A unit's own place in each stage."""
        line, place = ordered(outer, k, self.dense != "k")
        return _kept(line * self._run + (place ^ self._swizzle(line)))

    def at(self, stage: Any, anchor: Any, outer: int, k: int) -> cj.Pointer:
        """At a comptime distance from the anchor, with whose indices it must share no bits."""
        line, place = ordered(outer, k, self.dense != "k")
        within = place % (_BANKS_BYTES // self.memory.type.bytes)
        first = self.memory.pointer(stage * (self.size * self.depth) + (anchor ^ (within ^ self._swizzle(line))))
        return first + (self.start + line * self._run + place - within)

    def chunk_along_k(self, stage: Any, anchor: Any, outer: int, k: int) -> Any:
        if self.dense == "k":
            return self.at(stage, anchor, outer, k).load(self.chunk)
        return cj.line(self.at(stage, anchor, outer, k + at).load() for at in range(self.chunk))

    @property
    def _run(self) -> int:
        return self.depth if self.dense == "k" else self.size

    def _swizzle(self, line: Any) -> Any:
        chunks = min(self._run // self.chunk, _BANKS_BYTES // CHUNK_BYTES)
        return line // (8 // chunks) % chunks * self.chunk


class Cursor(NamedTuple):
    """How far a unit has read an operand."""

    first: cj.Pointer
    ks: Any  # how many are left


class Loader(NamedTuple):
    """A unit's pieces of each slice. Neighbouring units take neighbours in the source, and zeros past its edges."""

    stages: Stages
    side: Side
    anchor: Any
    place: tuple[Any, Any]  # of its first piece: in the operand, and along a slice
    outers: Any  # how many are left from there on
    pieces: list[tuple[int, int]]  # how far each is from the first
    is_active: Any

    @classmethod
    def of(cls, stages: Stages, side: Side, first_outer: Any, units: int, by_elements: bool) -> "Loader":
        swap, width = side.dense == "outer", 1 if by_elements else stages.chunk
        lines, run = ordered(stages.size, stages.depth, swap)
        across = min(run // width, units)
        down, (line, piece) = units // across, divmod(cj.i32(cj.UNIT_POS), across)
        pieces = [ordered(row, at, swap) for row in range(0, lines, down) for at in range(0, run, across * width)]
        outer, k = ordered(line, piece * width, swap)
        outers, is_active = _kept(side.size - first_outer - outer), down <= lines or line < lines
        return cls(stages, side, stages.anchor(outer, k), (first_outer + outer, k), outers, pieces, is_active)

    def cursor(self, array: cj.Array, batch: list[Any], first_k: Any, ks: Any) -> Cursor:
        outer, k = self.place
        return Cursor(array.pointer(self.side.start(batch) + self.side.offset(outer, first_k + k)), ks - k)

    def advanced(self, cursor: Cursor) -> Cursor:
        return Cursor(cursor.first + self.side.offset(0, self.stages.depth), cursor.ks - self.stages.depth)

    @cj.function
    def start_copies(self, stage: Any, cursor: Cursor) -> None:
        """The edges lie between chunks."""
        if self.is_active:
            for piece, (source, is_inside) in zip(self.pieces, self._sources(cursor), strict=True):
                cj.copy_async(self.stages.at(stage, self.anchor, *piece), source, self.stages.chunk, is_inside)

    def read_elements(self, cursor: Cursor) -> list[Any]:
        """Into registers, from any strides. `write_elements` follows once other work has hidden the wait."""
        return [source.load(1, cj.i32(is_inside)) for source, is_inside in self._sources(cursor)]

    @cj.function
    def write_elements(self, stage: Any, elements: list[Any]) -> None:
        if self.is_active:
            for piece, element in zip(self.pieces, elements, strict=True):
                self.stages.at(stage, self.anchor, *piece).store(element)

    def _sources(self, cursor: Cursor) -> list[tuple[cj.Pointer, Any]]:
        return [
            (cursor.first + self.side.offset(outer, k), (outer < self.outers) & (k < cursor.ks))
            for outer, k in self.pieces
        ]
