"""The types of run-time values: scalars, and lines of them."""

from functools import cache
from typing import Any

from cubejit.dtypes import dtype_name

MAX_LINE_WIDTH = 64


class Type:
    """Equal types are one object. Calling a type converts a value to it.

    A line of bools keeps the bits of what was compared, since that is the size of a CPU's mask lanes.
    """

    __slots__ = ("bits", "kind", "name", "width")

    def __init__(self, kind: str, bits: int, width: int) -> None:
        self.kind, self.bits, self.width = kind, bits, width  # kind is "bool", "i", "u", "f" or "bf"
        self.name = f"{kind}{bits}x{width}" if width > 1 else "bool" if kind == "bool" else f"{kind}{bits}"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple:
        return make_type, (self.kind, self.bits, self.width)

    def __call__(self, value: Any) -> Any:
        from cubejit.ops.casts import cast

        return cast(value, self)

    def line(self, width: int) -> "Type":
        """`width` lanes of this type's scalar. A line of 1 is the scalar."""
        return make_type(self.kind, self.bits, width)

    @property
    def scalar(self) -> "Type":
        return self.line(1)

    @property
    def bytes(self) -> int:
        return self.bits // 8 * self.width

    @property
    def is_bool(self) -> bool:
        return self.kind == "bool"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("i", "u")

    @property
    def is_float(self) -> bool:
        return self.kind in ("f", "bf")

    @property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @property
    def lowest(self) -> int | float:
        return -float("inf") if self.is_float else -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def highest(self) -> int | float:
        return float("inf") if self.is_float else 1 if self.is_bool else self.lowest + (1 << self.bits) - 1


_made: dict[tuple[str, int, int], Type] = {}


def make_type(kind: str, bits: int, width: int = 1) -> Type:
    if not isinstance(width, int):
        raise TypeError(f"a line's width must be a comptime integer, not {width!r}")
    key = kind, 8 if kind == "bool" and width == 1 else bits, width
    if key not in _made:
        if not 1 <= width <= MAX_LINE_WIDTH or width & (width - 1):
            raise ValueError(f"a line's width must be a power of two up to {MAX_LINE_WIDTH}, not {width}")
        _made.setdefault(key, Type(*key))
    return _made[key]


# Typed as Any, so that type checkers accept them as annotations.
bool_: Any = make_type("bool", 8)
i8: Any = make_type("i", 8)
i16: Any = make_type("i", 16)
i32: Any = make_type("i", 32)
i64: Any = make_type("i", 64)
u8: Any = make_type("u", 8)
u16: Any = make_type("u", 16)
u32: Any = make_type("u", 32)
u64: Any = make_type("u", 64)
f16: Any = make_type("f", 16)
bf16: Any = make_type("bf", 16)
f32: Any = make_type("f", 32)
f64: Any = make_type("f", 64)
SCALARS: dict[str, Type] = {scalar.name: scalar for scalar in _made.values()}


@cache
def type_of(dtype: Any) -> Type:
    """The scalar type for a NumPy or PyTorch data type, or for its short name."""
    if isinstance(dtype, Type):
        return dtype
    if (name := dtype_name(dtype)) not in SCALARS:
        raise TypeError(f"kernels do not take {name}; they take {', '.join(SCALARS)}")
    return SCALARS[name]


def promote(first: Type, second: Type) -> Type:
    """The type in which the two meet. As in NumPy, except that integers never widen a float or become one."""
    if first is second:
        return first
    if first.width != second.width and 1 not in (first.width, second.width):
        raise TypeError(f"lines of different widths do not mix: {first} and {second}")
    width = max(first.width, second.width)
    low, high = sorted((first, second), key=lambda type: (type.is_float, not type.is_bool, type.bits, type.kind))
    if low.is_half and high.is_half and low.kind != high.kind:
        return f32.line(width)
    if (low.kind, high.kind) == ("i", "u"):
        return make_type("i", min(2 * high.bits, 64), width)
    return high.line(width)
