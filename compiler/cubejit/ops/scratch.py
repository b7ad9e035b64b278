"""The arrays that a kernel makes for itself: shared by a cube, or local to a unit."""

from cubejit.ir.builder import SHARED_ALIGNMENT, builder
from cubejit.ir.types import Type
from cubejit.ops.memory import Array, dense_layout
from cubejit.tensor_map import SWIZZLES

__all__ = ["local", "shared"]

_MAX_LOCAL_BYTES = 64 << 10  # they live on a stack
_MAX_ALIGNMENT = 1024


def shared(type: Type, *shape: int, swizzle: int = 0, align: int = SHARED_ALIGNMENT) -> Array:
    """An uninitialised row-major array that all units of a cube see. A `swizzle` spreads columns over the banks."""
    array = Array(f"shared{len(builder().shared)}", type, *dense_layout(type, shape), "shared", swizzle)
    if swizzle not in SWIZZLES or (swizzle and array.size * type.bytes % swizzle):
        raise ValueError(f"a swizzle is 32, 64 or 128 bytes, and divides the array's size: not {swizzle}")
    if align & (align - 1) or not 0 < align <= _MAX_ALIGNMENT:
        raise ValueError(f"an alignment is a power of two up to {_MAX_ALIGNMENT}, not {align}")
    builder().share(array, max(align, 8 * swizzle))  # the pattern repeats after 8 rows
    return array


def local(type: Type, *shape: int) -> Array:
    """An uninitialised row-major array of one unit's own."""
    array = Array(f"local{len(builder().locals)}", type, *dense_layout(type, shape), "local")
    builder().locals.append(array)
    if sum(each.size * each.type.bytes for each in builder().locals) > _MAX_LOCAL_BYTES:
        raise ValueError(f"local arrays may hold {_MAX_LOCAL_BYTES} bytes in all; use a shared array")
    return array
