"""Values and statements. A value is set once, except where control flow meets: there each path assigns it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cubejit.ir.types import Type


class Op(NamedTuple):
    """How one operation lowers to C++.

    In a template {0}, {1}... are the operands, {T} is the result's type and other names are the operation's fields.
    It is an expression, or statements if it ends in a semicolon: these call the result {r}.
    """

    name: str
    cpu: str | None = None
    cuda: str | None = None
    lanewise: bool = False  # the templates are for scalars, and repeat for each lane of a line
    cpu_lines: str | None = None  # takes whole vectors in place of that repetition
    cpu_support: str = ""  # declarations that the templates need
    cuda_support: str = ""
    lowest_sm: int = 0


def portable(name: str, template: str, support: str = "", **options: Any) -> Op:
    """An operation that both dialects spell alike."""
    return Op(name, template, template, cpu_support=support, cuda_support=support, **options)


class Value:
    """A scalar or a line that is known at run time. Its operators are defined in cubejit.ops."""

    __slots__ = ("block", "name", "type")
    __array_ufunc__ = None  # NumPy scalars defer to our reflected operators
    __hash__ = object.__hash__

    def __init__(self, type: Type, name: str, block: "Block | None" = None) -> None:
        self.type, self.name, self.block = type, name, block

    def __repr__(self) -> str:
        return f"a run-time {self.type}"

    def __bool__(self) -> bool:
        raise TypeError(f"{self} cannot be tested at compile time; is a @cubejit.function decorator missing?")

    def __index__(self) -> int:
        raise TypeError(f"a comptime integer is needed here, not {self}")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Block:
    """Statements in order."""

    __slots__ = ("path", "statements")

    def __init__(self, parent: "Block | None" = None) -> None:
        self.statements: list[Statement] = []
        self.path: tuple[Block | None, ...] = (*parent.path, self) if parent else (None, self)

    def sees(self, value: Value) -> bool:
        return value.block in self.path


class Operation(NamedTuple):
    op: Op
    operands: Sequence[Value]
    result: Value | None
    fields: dict[str, Any]


class Assign(NamedTuple):
    target: Value
    source: Value


class If(NamedTuple):
    condition: Value
    then: Block
    otherwise: Block


class Loop(NamedTuple):
    """Repeats until a jump leaves it."""

    body: Block


class Label(NamedTuple):
    name: str


class Jump(NamedTuple):
    """Always forwards."""

    label: Label


Statement = Operation | Assign | If | Loop | Label | Jump | Block
