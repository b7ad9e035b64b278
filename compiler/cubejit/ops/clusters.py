"""The shared memory of the other cubes of a cluster."""

from typing import Any

from cubejit.ir.builder import emit
from cubejit.ir.nodes import Op
from cubejit.ir.types import u32
from cubejit.ops.casts import integer, reinterpret
from cubejit.ops.memory import Pointer, address_of

__all__ = ["load_from_cube", "meet_cluster"]

_LOAD = Op(
    "load_from_cube",
    ptx="{ .reg .b32 there; mapa.shared::cluster.u32 there, $0, $1; ld.shared::cluster${vector}.b32 {$r}, [there]; }",
    model="sim::load<{T}>((const {T}*)sim::in_cube({0}, {1}))",
    lowest_sm=90,
)
_MEET = Op(
    "meet_cluster",
    ptx="fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;",
    model="sim::sync(sim::CLUSTER, sim::SHARED_WRITES);",
    lowest_sm=90,
)


def load_from_cube(source: Pointer, cube: Any, width: int = 1) -> Any:
    """4, 8 or 16 bytes from the same shared place in the cube whose CUBE_POS_CLUSTER that is, before it ends."""
    address, type = address_of(source, "shared"), source.array.type.line(width * source.array.type.width)
    if type.bytes not in (4, 8, 16):
        raise ValueError(f"load_from_cube moves 4, 8 or 16 bytes, not {type.bytes}")
    words = type.bytes // 4
    vector = f".v{words}" if words > 1 else ""
    return reinterpret(emit(_LOAD, u32.line(words), address, u32(integer(cube, "a cube")), vector=vector), type)


def meet_cluster() -> None:
    """A cheaper `sync_cluster`, which publishes a cube's writes to its own shared memory and orders no tensor's.

    A unit that reads another cube's memory must use the value before the meeting that lets that cube go on.
    """
    emit(_MEET, None)
