"""Complex numbers: a pair of floats, or of lines of them, that exists only while a kernel is compiled."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cubejit.ir.types import Type, f32, f64, make_type
from cubejit.ops.arithmetic import maximum, minimum
from cubejit.ops.casts import cast, common_type, select, unify
from cubejit.ops.maths import isinf, sqrt

__all__ = ["Complex"]


class Complex(NamedTuple):
    """A value of type c64 or c128, with + - * / == != and abs. `Complex(real, imag)` makes one."""

    real: Any
    imag: Any

    @property
    def type(self) -> Type:
        part = common_type(self.real, self.imag)
        return make_type("c", 128 if part.scalar is f64 else 64, part.width)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Any:
        a, b = map(abs, unify(self.real, self.imag))
        low, high = minimum(a, b), maximum(a, b)
        ratio = select(high == 0, 0, low / high)  # the squares themselves could overflow
        return select(isinf(a) | isinf(b), float("inf"), high * sqrt(1 + ratio * ratio))

    def __add__(self, other: Any) -> "Complex":
        return part_by_part(operator.add, self, other)

    def __sub__(self, other: Any) -> "Complex":
        return part_by_part(operator.sub, self, other)

    def __rsub__(self, other: Any) -> "Complex":
        return part_by_part(operator.sub, other, self)

    def __mul__(self, other: Any) -> "Complex":
        a, b, c, d = _parts(self, other)
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Any) -> "Complex":
        a, b, c, d = _parts(self, other)
        scale = maximum(abs(c), abs(d))
        c, d = c / scale, d / scale
        norm = (c * c + d * d) * scale
        return Complex((a * c + b * d) / norm, (b * c - a * d) / norm)

    def __rtruediv__(self, other: Any) -> "Complex":
        return as_complex(other) / self

    def __eq__(self, other: Any) -> Any:
        a, b, c, d = _parts(self, other)
        return (a == c) & (b == d)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __bool__(self) -> bool:
        raise TypeError("a complex number cannot be a condition; compare it with 0")

    def __lt__(self, other: Any) -> bool:
        raise TypeError("complex numbers have no order")

    def __radd__(self, other: Any) -> "Complex":
        return self + other

    def __rmul__(self, other: Any) -> "Complex":
        return self * other

    __le__ = __gt__ = __ge__ = __lt__  # type: ignore[misc]


Complex.__array_ufunc__ = None  # type: ignore[attr-defined]  # NumPy's scalars defer to the reflected operators


def part_by_part(function: Callable[[Any, Any], Any], first: Any, second: Any) -> Complex:
    a, b, c, d = _parts(first, second)
    return Complex(function(a, c), function(b, d))


def convert_complex(value: Any, type: Type) -> Any:
    """As in NumPy, a real type takes the real part."""
    real, imag = _split(value)
    if type.is_complex:
        return Complex(*unify(*(cast(each, _part_of(type)) for each in (real, imag))))
    return cast(Complex(real, imag) != 0 if type.is_bool else real, type)


def as_complex(value: Any) -> Complex:
    return Complex(*_split(value))


def select_complex(condition: Any, if_true: Any, if_false: Any) -> Complex:
    return part_by_part(partial(select, condition), if_true, if_false)


def _part_of(type: Type) -> Type:
    return make_type("f", type.bits // 2, type.width)


def _split(value: Any) -> tuple[Any, Any]:
    return (value.real, value.imag) if isinstance(value, (Complex, complex, np.complexfloating)) else (value, 0)


def _parts(first: Any, second: Any) -> list[Any]:
    parts = unify(*_split(first), *_split(second), 0.0)[:4]
    return list(map(f32, parts)) if parts[0].type.is_half else parts
