"""Arrays, tensors among them, and pointers into them. Only the simulator checks the bounds."""

import math
from operator import index
from typing import Any, NamedTuple

from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Address, Op, Value, portable
from cubejit.ir.types import Type, i64
from cubejit.ir.values import known_integer
from cubejit.ops import accesses
from cubejit.ops.casts import cast, integer, is_number
from cubejit.ops.lines import check_not_negative
from cubejit.tensor_map import CHUNK_BYTES, Tiling

__all__ = ["Array", "Pointer", "Tensor"]

_PREFETCH = Op("prefetch", cpu="__builtin_prefetch({array} + {0}, 0, {locality});", cuda=";")
_ADDRESS = portable("address", "i64({array} + {0})")


class Array:
    """Memory whose elements are scalars or lines. A subscript has an index for each axis; offsets count elements."""

    is_in_registers = False  # each element is a register that only PTX can name

    def __init__(self, name: str, type: Type, shape: tuple, strides: tuple, space: str, swizzle: int = 0) -> None:
        self.name, self.type, self._layout = name, type, (shape, strides)
        self.space, self.swizzle = space, swizzle  # "global", "shared" or "local"
        self.owner = self  # of the memory, if this is a view. The rest is kept there
        self.is_written = self.layout_is_read = False
        self.alignment = self.line_width = 1  # that the launcher checks of its address, and of its rows

    def __repr__(self) -> str:
        return f"an array of {self.type}"

    @property
    def shape(self) -> tuple:
        self.owner.layout_is_read = True
        return self._layout[0]

    @property
    def strides(self) -> tuple:
        self.owner.layout_is_read = True
        return self._layout[1]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def offset(self, *indices: Any) -> Any:
        """Of the element at these indices, after any swizzle."""
        if len(indices) != self.rank:
            raise IndexError(f"{self} with {self.rank} axes takes {self.rank} indices, not {len(indices)}")
        pairs = zip(map(_checked, indices), self.strides, strict=True)
        offset = sum(at * stride for at, stride in pairs if type(at) is not int or at)
        return swizzled(offset, self.type, self.swizzle)

    def at(self, *indices: Any) -> "Pointer":
        """A pointer to the element at these indices."""
        return self.pointer(self.offset(*indices))

    def pointer(self, offset: Any = 0) -> "Pointer":
        """A pointer to the element at this offset."""
        return Pointer(self, integer(offset, "an offset"))

    def view(self, type: Type, *shape: int) -> "Array":
        """The same memory as another type, and with a `shape` as a row-major array.

        Without one, scalars keep their size, and a line's lanes are neighbours on the last axis.
        """
        if not shape and type.bits != self.type.bits:
            raise TypeError(f"a view of {self} as {type} needs a shape")
        layout = dense_layout(type, shape) if shape else self._layout_in_lines(type.width)
        view = Array(f"(({type.scalar}*){self.name})", type, *layout, self.space, self.swizzle)
        view.owner = self.owner
        return view

    def __getitem__(self, indices: Any) -> Any:
        return self.load(self._subscript(indices))

    def __setitem__(self, indices: Any, value: Any) -> None:
        if (value := cast(value, self.type.scalar)).type.width not in (1, self.type.width):
            raise TypeError(f"an element cannot hold {value.type}; use .store(offset, line)")
        self.store(self._subscript(indices), value)

    def __iter__(self) -> Any:
        raise TypeError("a loop cannot run over an array; loop over range(len(array)), and index it")

    def __len__(self) -> int:
        return index(self.shape[0])

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is neither true nor false; test an element, or write `is not None`")

    def __eq__(self, other: object) -> bool:
        if is_number(other):
            raise TypeError(f"{self} cannot be compared with a number; compare an element")
        return self is other

    __hash__ = object.__hash__

    def load(self, offset: Any, width: int = 1, count: Any = None, fill: Any = 0) -> Any:
        """`width` neighbours. With `count`, only that many are read, and the other lanes hold `fill`."""
        type = self.type.line(width * self.type.width)
        self._align_on_gpu(type, count)
        return accesses.load(self.name, self.scalar_offset(offset), type, self._lanes(count), fill)

    def store(self, offset: Any, value: Any, count: Any = None) -> None:
        """Writes a scalar or a line, converted to the array's type. With `count`, only that many elements."""
        value, self.owner.is_written = self.elements(value), True
        self._align_on_gpu(self.type.line(value.type.width), count)
        accesses.store(self.name, self.scalar_offset(offset), value, self._lanes(count))

    def prefetch(self, offset: Any, level: int = 1) -> None:
        """Asks a CPU to fetch into cache level 1, 2 or 3. Any offset is safe."""
        if level not in (1, 2, 3):
            raise ValueError(f"a cache level is 1, 2 or 3, not {level}")
        emit(_PREFETCH, None, self.scalar_offset(offset), array=self.name, locality=4 - level)

    def address(self, offset: Any = 0) -> Any:
        """In bytes, as an i64: it tells how an offset is aligned."""
        return emit(_ADDRESS, i64, self.scalar_offset(offset), array=self.name)

    def elements(self, value: Any) -> Any:
        value = cast(value, self.type.scalar)
        return cast(value, self.type) if value.type.width < self.type.width else value

    def scalar_offset(self, offset: Any) -> Any:
        offset = integer(offset, "an offset")
        return offset if self.type.width == 1 else offset * self.type.width

    def align(self, size: int) -> None:
        self.owner.alignment = max(self.owner.alignment, size)

    def _subscript(self, indices: Any) -> Any:
        """The offset of an element. As in Python, an index counts from the end if it is known to be negative."""
        indices = list(indices) if isinstance(indices, tuple) else [indices]
        for axis, (at, size) in enumerate(zip(indices, self.shape, strict=False)):
            if isinstance(at, slice):
                raise TypeError(f"{self} cannot be sliced; index its elements, or take a line with .load()")
            known = known_integer(at)
            if known is None:
                indices[axis] = integer(at, "an index")
            elif known < 0:
                if isinstance(size, int) and known < -size:
                    raise IndexError(f"index {known} is outside axis {axis} of {self}, which has {size} elements")
                indices[axis] = size + known
            if self.rank > 1 and known_integer(indices[axis]) is None:  # with one axis it is outside the array
                check_not_negative(indices[axis])
        return self.offset(*indices)

    def _align_on_gpu(self, type: Type, count: Any) -> None:
        if builder().target.is_cuda:
            self.align(min((type if count is None else type.scalar).bytes, CHUNK_BYTES))

    def _lanes(self, count: Any) -> Any:
        return None if count is None else integer(count, "a count") * self.type.width

    def _layout_in_lines(self, width: int) -> tuple[tuple, tuple]:
        if width == (own := self.type.width):
            return self._layout
        if not self.rank or (type(self.shape[-1]) is int and self.shape[-1] * own % width):
            raise TypeError(f"the last axis of {self} does not hold whole lines of {width}")
        self.owner.line_width = max(self.owner.line_width, width)
        *outer, last = self.shape
        return (*outer, last * own // width), (*(stride * own // width for stride in self.strides[:-1]), 1)


class Tensor(Array):
    """An array argument. Its type and rank are comptime; its shape and strides are known at run time."""

    def __init__(self, name: str, label: str, type: Type, rank: int, tiling: Tiling | None) -> None:
        shape, strides = (
            tuple(Value(i64, f"{name}_{part}{axis}") for axis in range(rank)) for part in ("shape", "strides")
        )
        super().__init__(name, type, shape, strides, "global")
        self.alignment = CHUNK_BYTES if tiling else 1
        self.label, self.tiling = label, tiling  # the parameter's name; the tiles, if it came as a tensor map

    @property
    def box(self) -> tuple[int, ...]:
        """The shape of a tensor map's tiles."""
        if not self.tiling:
            raise TypeError(f"`{self.label}` is no tensor map; annotate it as cubejit.TensorMap")
        return self.tiling.box

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.type.bytes


class Pointer(NamedTuple):
    """A place in an array. Adding an integer moves it by elements, and a loop may carry it."""

    array: Array
    offset: Any

    def __add__(self, elements: Any) -> "Pointer":
        return Pointer(self.array, self.offset + _checked(elements, "an offset"))

    def load(self, width: int = 1, count: Any = None, fill: Any = 0) -> Any:
        """`Array.load` from here."""
        return self.array.load(self.offset, width, count, fill)

    def store(self, value: Any, count: Any = None) -> None:
        """`Array.store` to here."""
        self.array.store(self.offset, value, count)


def address_of(pointer: Pointer, space: str | None = None, alignment: int = 1, is_written: bool = False) -> Address:
    """The pointer as an operand of an operation that needs it in that space."""
    if not isinstance(pointer, Pointer):
        raise TypeError(f"a pointer such as array.at(i, j) is needed here, not {pointer!r}")
    array, offset = pointer.array, pointer.array.scalar_offset(pointer.offset)
    if array.space not in ((space,) if space else ("global", "shared")):
        raise TypeError(f"a pointer to {space or 'global or shared'} memory is needed here, not to {array.space}")
    array.align(alignment)
    array.owner.is_written |= is_written
    address = Address(i64, f"({array.name} + {offset.name})", offset.block)
    address.is_shared, address.offset = array.space == "shared", offset
    return address


def swizzled(offset: Any, type: Type, swizzle: int) -> Any:
    """Swaps the 16-byte chunks within each `swizzle` bytes, by the address's bits from 7 up."""
    if swizzle and type.bytes > CHUNK_BYTES:
        raise TypeError(f"a swizzle would tear apart an element of {type}")
    return offset ^ (offset >> 3 & (swizzle - CHUNK_BYTES) // type.bytes) if swizzle else offset


def dense_layout(type: Type, shape: tuple[int, ...]) -> tuple[tuple, tuple]:
    if not isinstance(type, Type):
        raise TypeError(f"an array holds a type such as cubejit.f32, not {type!r}")
    shape = tuple(map(index, shape))
    if min(shape, default=0) < 1:
        raise ValueError(f"an array needs sizes of 1 or more, not {shape}")
    return shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _checked(index: Any, role: str = "an index") -> Any:
    """Python's integers stay so, since sums with them fold."""
    return index if type(index) is int else integer(index, role)
