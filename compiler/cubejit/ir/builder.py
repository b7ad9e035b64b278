"""The IR of one kernel for one target, and the means to append to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from cubejit.errors import Unsupported
from cubejit.ir.nodes import Assign, Block, Label, Op, Operation, Value
from cubejit.ir.types import Type

if TYPE_CHECKING:
    from cubejit.ops.memory import Array, Tensor
    from cubejit.target import Target

_SHARED_ALIGNMENT = 128
_current: ContextVar["Builder"] = ContextVar("builder")


class Builder:
    def __init__(self, target: "Target", units: tuple[int, int, int]) -> None:
        self.target, self.units = target, units
        self.body = self.block = Block()
        self.scalars: list[Value] = []  # arguments, in order
        self.tensors: list[Tensor] = []
        self.variables: list[Value] = []
        self.locals: list[Array] = []
        self.shared: list[tuple[Array, int]] = []  # with each one's offset in bytes
        self.shared_bytes = 0
        self.synchronises = False
        self.singletons: dict[Any, Any] = {}  # what an operation makes once a kernel
        self._labels = 0

    def emit(self, op: Op, type: Type | None, *operands: Value, **fields: Any) -> Any:
        """Appends an operation, and returns its result."""
        target = self.target
        if (op.cuda if target.is_cuda else op.cpu) is None or 0 < target.sm < op.lowest_sm:
            needs = f": it needs sm_{op.lowest_sm}" if op.lowest_sm else ""
            raise Unsupported(f"{target.name} has no {op.name}{needs}")
        self._check_visible(*operands)
        result = self.variable(type) if type else None
        self.block.statements.append(Operation(op, operands, result, fields))
        return result

    def variable(self, type: Type) -> Value:
        self.variables.append(Value(type, f"v{len(self.variables)}", self.block))
        return self.variables[-1]

    def assign(self, target: Value, source: Value) -> Value:
        self._check_visible(source)
        self.block.statements.append(Assign(target, source))
        return target

    def copy(self, value: Value) -> Value:
        return self.assign(self.variable(value.type), value)

    def label(self) -> Label:
        self._labels += 1
        return Label(f"join{self._labels}")

    def share(self, array: "Array") -> None:
        self.shared.append((array, self.shared_bytes))
        self.shared_bytes += -(-array.size * array.type.bytes // _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def _check_visible(self, *values: Value) -> None:
        for value in values:
            if not self.block.sees(value):
                raise TypeError(f"{value} left the loop or branch that made it by way of a list; assign it to a name")


def builder() -> Builder:
    """The kernel being compiled."""
    try:
        return _current.get()
    except LookupError:
        raise RuntimeError("this works only inside a @cubejit.kernel") from None


def emit(op: Op, type: Type | None, *operands: Value, **fields: Any) -> Any:
    return builder().emit(op, type, *operands, **fields)
