"""Statements. A value is set once, except where control flow meets: there each path assigns it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from cubejit.ir.values import Address, Constant, Registers, Value
from cubejit.lowering import Op, portable

__all__ = [
    "Address", "Assign", "Block", "Calls", "Constant", "If", "Jump", "Label", "Loop", "Op", "Operation", "Registers",
    "Statement", "Value", "blocks_of", "portable",
]  # fmt: skip


class Block:
    """Statements in order."""

    __slots__ = ("path", "statements")

    def __init__(self, parent: "Block | None" = None) -> None:
        self.statements: list[Statement] = []
        self.path: tuple[Block | None, ...] = (*parent.path, self) if parent else (None, self)

    def sees(self, value: Value) -> bool:
        return value.block in self.path

    def walk(self) -> Iterator["Statement"]:
        """Its statements, and those of inner blocks."""
        for statement in self.statements:
            yield statement
            if type(statement) is not Operation:
                for inner in blocks_of(statement):
                    yield from inner.walk()

    def operations(self) -> Iterator["Operation"]:
        return (statement for statement in self.walk() if type(statement) is Operation)


class Function(Protocol):
    path: str

    def place(self, line: int) -> str:
        """The file, the function's name and the text of that line, for a message."""


Calls = tuple[tuple[Function, int], ...]  # the functions and lines that led to an operation, outermost first


class Operation(NamedTuple):
    op: Op
    operands: Sequence[Value]
    result: Value | None
    fields: dict[str, Any]
    calls: Calls = ()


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


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case If(_, then, otherwise):
            return then, otherwise
        case Loop(body) | (Block() as body):
            return (body,)
    return ()
