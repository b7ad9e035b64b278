"""Where a unit is, and how it waits for others. A bare name is the linear index, x fastest, or the product."""

import math
from collections.abc import Callable
from typing import Any

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Op, Value
from cubejit.ir.types import i64
from cubejit.ir.values import Dimension
from cubejit.target import PLANE_DIM

__all__ = [
    "ABSOLUTE_POS",
    "ABSOLUTE_POS_X",
    "ABSOLUTE_POS_Y",
    "ABSOLUTE_POS_Z",
    "CUBE_CLUSTER_DIM",
    "CUBE_CLUSTER_DIM_X",
    "CUBE_CLUSTER_DIM_Y",
    "CUBE_CLUSTER_DIM_Z",
    "CUBE_COUNT",
    "CUBE_COUNT_X",
    "CUBE_COUNT_Y",
    "CUBE_COUNT_Z",
    "CUBE_DIM",
    "CUBE_DIM_X",
    "CUBE_DIM_Y",
    "CUBE_DIM_Z",
    "CUBE_POS",
    "CUBE_POS_CLUSTER",
    "CUBE_POS_CLUSTER_X",
    "CUBE_POS_CLUSTER_Y",
    "CUBE_POS_CLUSTER_Z",
    "CUBE_POS_X",
    "CUBE_POS_Y",
    "CUBE_POS_Z",
    "PLANE_DIM",
    "PLANE_POS",
    "UNIT_POS",
    "UNIT_POS_PLANE",
    "UNIT_POS_X",
    "UNIT_POS_Y",
    "UNIT_POS_Z",
    "sync_cube",
    "sync_plane",
    "unroll",
]  # fmt: skip

# Each position's definition. It may use those before it, the cube's dimensions as {x}, {y} and {z}, and {cluster}.
POSITIONS: list[Op] = []


def _position(name: str, cpu: str, cuda: str | None = None) -> Any:
    POSITIONS.append(Op(name, cpu, cuda or cpu))
    return Value(i64, name)


def _dimension(name: str, definition: str, size: Callable[[], int]) -> Any:
    POSITIONS.append(Op(name, definition, definition))
    return Dimension(i64, name, size)


CUBE_DIM_X = _dimension("CUBE_DIM_X", "{x}", lambda: builder().units[0])
CUBE_DIM_Y = _dimension("CUBE_DIM_Y", "{y}", lambda: builder().units[1])
CUBE_DIM_Z = _dimension("CUBE_DIM_Z", "{z}", lambda: builder().units[2])
CUBE_DIM = _dimension("CUBE_DIM", "{x} * {y} * {z}", lambda: math.prod(builder().units))
CUBE_COUNT_X = _position("CUBE_COUNT_X", "arguments.cubes[0]", "gridDim.x")
CUBE_COUNT_Y = _position("CUBE_COUNT_Y", "arguments.cubes[1]", "gridDim.y")
CUBE_COUNT_Z = _position("CUBE_COUNT_Z", "arguments.cubes[2]", "gridDim.z")
CUBE_COUNT = _position("CUBE_COUNT", "CUBE_COUNT_X * CUBE_COUNT_Y * CUBE_COUNT_Z")
UNIT_POS_X = _position("UNIT_POS_X", "unit % {x}", "threadIdx.x")
UNIT_POS_Y = _position("UNIT_POS_Y", "unit / {x} % {y}", "{y} > 1 ? threadIdx.y : 0")
UNIT_POS_Z = _position("UNIT_POS_Z", "unit / ({x} * {y})", "{z} > 1 ? threadIdx.z : 0")
UNIT_POS = _position("UNIT_POS", "unit", "UNIT_POS_X + {x} * (UNIT_POS_Y + {y} * UNIT_POS_Z)")
CUBE_POS_X = _position("CUBE_POS_X", "cube % CUBE_COUNT_X", "blockIdx.x")
CUBE_POS_Y = _position("CUBE_POS_Y", "cube / CUBE_COUNT_X % CUBE_COUNT_Y", "blockIdx.y")
CUBE_POS_Z = _position("CUBE_POS_Z", "cube / (CUBE_COUNT_X * CUBE_COUNT_Y)", "blockIdx.z")
CUBE_POS = _position("CUBE_POS", "cube", "CUBE_POS_X + CUBE_COUNT_X * (CUBE_POS_Y + CUBE_COUNT_Y * CUBE_POS_Z)")
ABSOLUTE_POS_X, ABSOLUTE_POS_Y, ABSOLUTE_POS_Z = (
    _position(f"ABSOLUTE_POS_{axis}", f"CUBE_POS_{axis} * CUBE_DIM_{axis} + UNIT_POS_{axis}") for axis in "XYZ"
)
ABSOLUTE_POS = _position(
    "ABSOLUTE_POS", "ABSOLUTE_POS_X + CUBE_COUNT_X * {x} * (ABSOLUTE_POS_Y + CUBE_COUNT_Y * {y} * ABSOLUTE_POS_Z)"
)
CUBE_CLUSTER_DIM_X = _dimension("CUBE_CLUSTER_DIM_X", "{cluster[0]}", lambda: builder().cluster[0])
CUBE_CLUSTER_DIM_Y = _dimension("CUBE_CLUSTER_DIM_Y", "{cluster[1]}", lambda: builder().cluster[1])
CUBE_CLUSTER_DIM_Z = _dimension("CUBE_CLUSTER_DIM_Z", "{cluster[2]}", lambda: builder().cluster[2])
CUBE_CLUSTER_DIM = _dimension(
    "CUBE_CLUSTER_DIM", "{cluster[0]} * {cluster[1]} * {cluster[2]}", lambda: math.prod(builder().cluster)
)
CUBE_POS_CLUSTER_X, CUBE_POS_CLUSTER_Y, CUBE_POS_CLUSTER_Z = (
    _position(f"CUBE_POS_CLUSTER_{axis}", f"CUBE_POS_{axis} % CUBE_CLUSTER_DIM_{axis}") for axis in "XYZ"
)
CUBE_POS_CLUSTER = _position(
    "CUBE_POS_CLUSTER", "CUBE_POS_CLUSTER_X + {cluster[0]} * (CUBE_POS_CLUSTER_Y + {cluster[1]} * CUBE_POS_CLUSTER_Z)"
)
PLANE_POS = _position("PLANE_POS", f"UNIT_POS / {PLANE_DIM}")
UNIT_POS_PLANE = _position("UNIT_POS_PLANE", f"UNIT_POS % {PLANE_DIM}")

_SYNC_CUBE = Op("sync_cube", cpu="WAIT(FOR_CUBE);", cuda="__syncthreads();", model="sim::sync(sim::CUBE);")
_SYNC_PLANE = Op(
    "sync_plane", cpu="awaited = ~0u; WAIT(FOR_PLANE);", cuda="__syncwarp();", model="sim::sync(sim::PLANE);"
)


def sync_cube() -> None:
    """Waits until every unit of the cube is here. Their writes are then visible."""
    builder().synchronises = True
    emit(_SYNC_CUBE, None)


def sync_plane() -> None:
    """Waits until every unit of the plane is here."""
    builder().synchronises = True
    emit(_SYNC_PLANE, None)


def unroll(*bounds: int) -> range:
    """A range with comptime bounds: a loop over it is unrolled, and its variable is comptime."""
    return range(*bounds)
