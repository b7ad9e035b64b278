"""The IR of one kernel for one target, and the means to append to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cubejit.ir.active import active_builder, required_builder
from cubejit.ir.lessons import Lessons
from cubejit.ir.nodes import Assign, Block, Calls, Label, Op, Operation, Value
from cubejit.ir.types import Type
from cubejit.ir.values import gives_python_float
from cubejit.target import Dim3, Target

SHARED_ALIGNMENT = 128


class Builder:
    """One kernel while it is traced: its statements, its variables and arrays, and the block that grows next.

    The layers above are built on this one, so they are passed in. `inline` appends a call of a Python function,
    and `operators` says what Python's operators and conversions mean for a value.
    """

    def __init__(
        self,
        target: Target,
        units: Dim3,
        cluster: Dim3,
        inline: Callable[..., Any],
        operators: Mapping[str, Callable[..., Any]],
        lessons: Lessons,
        reach: Any,
    ) -> None:
        self.target, self.units, self.cluster = target, units, cluster
        self.inline, self.operators, self.lessons = inline, operators, lessons
        self.reach = reach  # finds the Python objects that a branch or a loop could change
        self.calls: Calls = ()
        self.body = self.block = Block()
        self.scalars: list[Value] = []  # arguments, in order
        self.tensors: list[Any] = []  # these three hold the arrays of cubejit.ops
        self.locals: list[Any] = []
        self.shared: list[tuple[Any, int]] = []  # with each one's offset in bytes
        self.variables: list[Value] = []
        self.shared_bytes, self.shared_alignment = 0, SHARED_ALIGNMENT
        self.resident_cubes = 0  # how many must fit on a multiprocessor, if the kernel says
        self.synchronises = False
        self.active_units: Value | None = None  # of the plane, as bits. None while all of it is taken to run as one
        self.uniform: set[str] = set()  # the values that a plane operation made the same in all its units
        self.barriers = 0  # how many are in shared memory
        self.singletons: dict[Any, Any] = {}  # what an operation makes once a kernel
        self.computed: dict[tuple, Value] = {}  # by pure operations that every path to here has run
        self.lanes: dict[str, list[Value]] = {}  # of the lines that were made from scalars
        self.originals: dict[str, Value] = {}  # of the values that are another's bits
        self.fragments: dict[str, Value] = {}  # the lines that stay in PTX's registers
        self.narrowed: list[Value] = []  # the results of cj.i32(...) and cj.u32(...)
        self.never_negative: set[str] = set()  # loops' counters
        self._labels = 0

    def emit(self, op: Op, type: Type | None, *operands: Value, **fields: Any) -> Any:
        """Appends an operation, and returns its result."""
        if op.lowest_sm or op.cuda is None or op.cpu is None:
            self.target.require(op)
        self._check_visible(*operands)
        # NVRTC's time grows with its input, repeats and all, and unrolled index arithmetic is mostly repeats.
        key = None
        is_python_float = type is not None and type.is_float and op.ptx is None and gives_python_float(operands)
        if op.is_pure and type and self.target.is_cuda:
            key = op.cuda, op.ptx, type, is_python_float, *[operand.name for operand in operands], *fields.values()
            if key in self.computed and self.block.sees(self.computed[key]):
                return self.computed[key]
        result = self.variable(type, is_python_float) if type else None
        if key and result is not None:
            self.computed[key] = result
        self.block.statements.append(Operation(op, operands, result, fields, self.calls))
        return result

    def variable(self, type: Type, is_python_float: bool = False) -> Value:
        self.variables.append(Value(type, f"v{len(self.variables)}", self.block, is_python_float))
        return self.variables[-1]

    def assign(self, target: Value, source: Value) -> Value:
        self._check_visible(source)
        self.block.statements.append(Assign(target, source))
        return target

    def copy(self, value: Value) -> Value:
        return self.assign(self.variable(value.type, value.is_python_float), value)

    def sources(self, *values: Value, only: Type | None = None) -> list[Value]:
        """These values and all that they were computed from. With `only`, it follows values of that type alone."""
        inputs: dict[str, list[Value]] = {}
        for statement in self.body.walk():
            if isinstance(statement, Assign):
                inputs.setdefault(statement.target.name, []).append(statement.source)
            elif isinstance(statement, Operation) and statement.result is not None:
                inputs[statement.result.name] = list(statement.operands)
        found = list(values)
        for value in found:
            found += [each for each in inputs.pop(value.name, ()) if only in (None, each.type)]
        return found

    def label(self) -> Label:
        self._labels += 1
        return Label(f"join{self._labels}")

    def share(self, array: Any, alignment: int) -> None:
        start = self.shared_bytes + -self.shared_bytes % alignment
        end = start + array.size * array.type.bytes
        self.shared.append((array, start))
        self.shared_bytes = end + -end % SHARED_ALIGNMENT
        self.shared_alignment = max(self.shared_alignment, alignment)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def active(self) -> Iterator[None]:
        token = active_builder.set(self)
        try:
            yield
        finally:
            active_builder.reset(token)

    def _check_visible(self, *values: Value) -> None:
        for value in values:
            if value.block not in self.block.path:
                raise TypeError(f"{value} is used outside the loop or branch that made it; assign it to a name there")


def builder() -> Builder:
    """The kernel being compiled."""
    return required_builder()


def emit(op: Op, type: Type | None, *operands: Value, **fields: Any) -> Any:
    return builder().emit(op, type, *operands, **fields)
