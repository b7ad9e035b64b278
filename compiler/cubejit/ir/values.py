"""Run-time values as a kernel's Python sees them. cubejit/ops/operators.py says what each operator means."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cubejit.ir.active import active_builder, required_builder
from cubejit.ir.types import Type


class ComptimeNeeded(TypeError):
    """Python needed to know a value that exists only at run time."""

    def __init__(self, value: "Value", problem: str) -> None:
        super().__init__(f"this is {value}, but {problem}")
        self.value, self.problem = value, problem


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: required_builder().operators[name](*operands)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda right, left: required_builder().operators[name](left, right)


class Value:
    """A scalar or a line that is known at run time.

    `is_python_float` marks what Python would hold in a `float`, such as 1 / n: it has no precision of its own, and
    takes that of the float that it meets.
    """

    __slots__ = ("block", "is_python_float", "name", "type")
    __array_ufunc__ = None  # NumPy scalars defer to our reflected operators

    def __init__(self, type: Type, name: str, block: Any = None, is_python_float: bool = False) -> None:
        self.type, self.name, self.block, self.is_python_float = type, name, block, is_python_float

    def __repr__(self) -> str:
        return f"a run-time {self.type}"

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __divmod__, __rdivmod__ = _operator("divmod"), _reflected("divmod")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __and__, __rand__ = _operator("and"), _reflected("and")
    __or__, __ror__ = _operator("or"), _reflected("or")
    __xor__, __rxor__ = _operator("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _operator("lshift"), _reflected("lshift")
    __rshift__, __rrshift__ = _operator("rshift"), _reflected("rshift")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __neg__, __pos__, __invert__, __abs__ = _operator("neg"), _operator("pos"), _operator("invert"), _operator("abs")
    __round__, __trunc__ = _operator("round"), _operator("trunc")
    __floor__, __ceil__ = _operator("floor"), _operator("ceil")
    __getitem__, __iter__ = _operator("getitem"), _operator("iter")

    # Outside a kernel a position is an object like any other, which tools may compare and hash.
    def __eq__(self, other: Any) -> Any:
        kernel = active_builder.get()
        return kernel.operators["eq"](self, other) if kernel else self is other

    def __ne__(self, other: Any) -> Any:
        kernel = active_builder.get()
        return kernel.operators["ne"](self, other) if kernel else self is not other

    def __hash__(self) -> int:
        if active_builder.get():
            raise ComptimeNeeded(self, "a dict or a set needs a comptime key; compare it with == or use `in`")
        return object.__hash__(self)

    def __bool__(self) -> bool:
        raise ComptimeNeeded(
            self,
            "this code tests it at compile time. Branch with `if` or `a if c else b`, in a kernel or a "
            "@cubejit.function; is that decorator missing?",
        )

    def __index__(self) -> int:
        raise ComptimeNeeded(
            self,
            "a comptime integer is needed here. Pass a size as a cubejit.comptime parameter, index a cubejit.local "
            "array in place of a list, or loop with `for ... in range(...)`",
        )

    def __int__(self) -> NoReturn:
        raise ComptimeNeeded(self, "int() takes one only in a kernel or a @cubejit.function; use cubejit.i64()")

    def __float__(self) -> NoReturn:
        raise ComptimeNeeded(
            self,
            "this function needs a comptime number. Use cubejit's own, such as cubejit.exp() or cubejit.f32(); "
            "float() and most of `math` work when a kernel or a @cubejit.function calls them",
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ComptimeNeeded(self, "this NumPy function runs at compile time; use cubejit's own, or a list")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Constant(Value):
    """An integer that is known at compile time."""

    __slots__ = ("number",)

    def __init__(self, type: Type, number: int) -> None:
        text = str(number) if abs(number) < 1 << 63 else f"{number % (1 << 64):#x}ull"
        super().__init__(type, f"{type}({text})")
        self.number = number

    def __index__(self) -> int:
        return self.number


class Dimension(Value):
    """An i64 such as CUBE_DIM, which the launch fixes at compile time, or one that is computed from such and literals.

    It serves wherever a comptime integer does.
    """

    __slots__ = ("_size",)

    def __init__(self, type: Type, name: str, size: Callable[[], int]) -> None:
        super().__init__(type, name)
        self._size = size

    def __index__(self) -> int:
        return self._size()

    def __int__(self) -> int:  # type: ignore[override]
        return self._size()

    def __float__(self) -> float:  # type: ignore[override]
        return float(self._size())

    def __bool__(self) -> bool:
        return self._size() != 0


class Address(Value):
    """An operand that points into an array. In PTX a shared one has 32 bits, and a global one 64."""

    __slots__ = ("is_shared", "offset")
    is_shared: bool
    offset: Value


class Registers(Value):
    """An operand that lives in PTX's own registers name_0, name_1 and so on."""

    __slots__ = ("count",)

    def __init__(self, type: Type, name: str, count: int = 0) -> None:
        super().__init__(type, name)
        self.count = count or type.bytes // 4


def known_integer(value: Any) -> int | None:
    """The number, if this is an integer that is known at compile time."""
    if isinstance(value, (int, np.integer, Constant, Dimension)):
        return value.__index__()
    return None


def gives_python_float(operands: Iterable[Any]) -> bool:
    """Whether there is a float among the operands, and none that has a precision of its own."""
    found = False
    for operand in operands:
        if isinstance(operand, Value):
            if operand.is_python_float:
                found = True
            elif operand.type.is_float:
                return False
        elif isinstance(operand, np.generic):
            if operand.dtype.kind not in "biu":
                return False
        elif isinstance(operand, float):
            found = True
    return found
