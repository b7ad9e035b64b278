"""The types of run-time values: scalars, and lines of them."""

from functools import cache, cached_property
from operator import index
from typing import Any

from cubejit.dtypes import MINIFLOATS, dtype_name, numpy_dtype
from cubejit.ir.active import active_builder

__all__ = [
    "Type", "bf16", "bf16x2", "bool_", "c64", "c128", "complex32", "complex64", "e2m1", "e2m1x2", "e2m3", "e2m3x2",
    "e3m2", "e3m2x2", "e4m3", "e4m3x2", "e5m2", "e5m2x2", "e8m0", "e8m0x2", "f16", "f16x2", "f32", "f64", "i8", "i16",
    "i32", "i64", "tf32", "type_of", "u8", "u16", "u32", "u64",
]  # fmt: skip

MAX_LINE_WIDTH = 64


class Type:
    """Equal types are one object. Calling a type converts a value to it.

    A line of bools keeps the bits of what was compared, since that is the size of a CPU's mask lanes.
    """

    def __init__(self, kind: str, bits: int, width: int) -> None:
        self.kind = kind  # "bool", "i", "u", "f", "bf", "tf", "c" or a minifloat
        self.bits, self.width = bits, width
        self.bytes = bits // 8 * width
        self.is_bool, self.is_integer, self.is_complex = kind == "bool", kind in ("i", "u"), kind == "c"
        self.is_storage = kind == "tf" or kind in MINIFLOATS  # a float for memory and tensor cores, with no arithmetic
        self.is_float = kind in ("f", "bf") or self.is_storage
        self.is_half = self.is_float and bits == 16
        scalar = kind if kind in MINIFLOATS or (kind, width) == ("bool", 1) else f"{kind}{bits}"
        times = "_x" if kind == "e2m1" else "x"  # e2m1x2 is no line: it packs two values into one byte
        self.name = f"{scalar}{times}{width}" if width > 1 else scalar

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple:
        return make_type, (self.kind, self.bits, self.width)

    def __call__(self, value: Any) -> Any:
        """Outside a kernel the result is a NumPy scalar, which kernels take as a constant of this type."""
        if kernel := active_builder.get():
            return kernel.operators["call_type"](value, self)
        if self.width > 1 or self.is_storage:
            raise RuntimeError(f"converting to {self} works only inside a @cubejit.kernel")
        return numpy_dtype(self.name).type(value)

    def line(self, width: int) -> "Type":
        """`width` lanes of this type's scalar. A line of 1 is the scalar."""
        return make_type(self.kind, self.bits, width)

    @cached_property
    def scalar(self) -> "Type":
        return self.line(1)

    @property
    def lowest(self) -> int | float:
        return -float("inf") if self.is_float else -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def highest(self) -> int | float:
        return float("inf") if self.is_float else 1 if self.is_bool else self.lowest + (1 << self.bits) - 1


_made: dict[tuple[str, int, int], Type] = {}


def make_type(kind: str, bits: int, width: int = 1) -> Type:
    width = index(width)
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
tf32: Any = make_type("tf", 32)
c64: Any = make_type("c", 64)
c128: Any = make_type("c", 128)
e4m3: Any = make_type("e4m3", 8)
e5m2: Any = make_type("e5m2", 8)
e8m0: Any = make_type("e8m0", 8)
e3m2: Any = make_type("e3m2", 8)
e2m3: Any = make_type("e2m3", 8)
e2m1: Any = make_type("e2m1", 8)
e2m1x2: Any = make_type("e2m1x2", 8)  # the first value is in the low four bits
SCALARS: dict[str, Type] = {scalar.name: scalar for scalar in _made.values()}
complex32, complex64 = c64, c128  # CubeCL's names count the bits of one part
f16x2, bf16x2, e4m3x2, e5m2x2, e8m0x2, e3m2x2, e2m3x2 = (
    scalar.line(2) for scalar in (f16, bf16, e4m3, e5m2, e8m0, e3m2, e2m3)
)


@cache
def type_of(dtype: Any) -> Type:
    """The scalar type for a NumPy or PyTorch data type, or for its short name."""
    if isinstance(dtype, Type):
        return dtype
    return SCALARS[dtype if isinstance(dtype, str) and dtype in SCALARS else dtype_name(dtype)]


def promote(first: Type, second: Type) -> Type:
    """The type in which the two meet. As in NumPy, except that integers never widen a float or become one."""
    if first is second:
        return first
    if first.width != second.width and 1 not in (first.width, second.width):
        raise TypeError(f"lines of different widths do not mix: {first} and {second}")
    width = max(first.width, second.width)
    low, high = sorted((first, second), key=lambda type: (type.is_float, not type.is_bool, type.bits, type.kind))
    if (low.is_storage or high.is_storage) and low.kind not in ("bool", high.kind):
        raise TypeError(f"{first} and {second} do not mix: convert one of them")
    if low.is_half and high.is_half and low.kind != high.kind:
        return f32.line(width)
    if (low.kind, high.kind) == ("i", "u"):
        return make_type("i", min(2 * high.bits, 64), width)
    return high.line(width)
