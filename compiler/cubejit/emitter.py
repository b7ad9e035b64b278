"""The IR as C++. A dialect spells the types of lines, picks each operation's lowering and wraps the body."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cubejit.ir.builder import Builder
from cubejit.ir.nodes import Assign, Block, If, Jump, Label, Loop, Op, Operation, Value
from cubejit.ir.types import Type
from cubejit.ops.memory import Array
from cubejit.ops.topology import POSITIONS
from cubejit.program import Program

SCALAR_TYPES = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef u16 f16; typedef u16 bf16; typedef float f32; typedef double f64; typedef u32 tf32;
typedef u8 e4m3, e5m2, e8m0, e3m2, e2m3, e2m1, e2m1x2; struct c64 { f32 parts[2]; }; struct c128 { f64 parts[2]; };"""


class Emitter(ABC):
    """Prints one traced kernel as a `Program`. Each target's dialect is a subclass."""

    macros: str  # INLINE, LANES, COPY_BITS, FLOAT_INF and FLOAT_NAN
    options: tuple[str, ...]

    def __init__(self, kernel: Builder, name: str) -> None:
        self.kernel = kernel
        self.entry = "kernel_" + re.sub(r"[^A-Za-z0-9]", "_", name)
        self._types = dict.fromkeys(variable.type for variable in kernel.variables)
        self._support: dict[str, None] = {}

    @abstractmethod
    def lowering(self, op: Op) -> str | None: ...

    @abstractmethod
    def line_type(self, type: Type) -> str: ...

    @abstractmethod
    def functions(self, constants: str, variables: str, body: str) -> str:
        """The entry. `constants` reads `arguments` and `shared`; `variables` declares all that `body` assigns."""

    def lowering_for_lines(self, op: Op) -> str | None:
        return None

    def support(self, op: Op) -> tuple[str, ...]:
        return (op.cuda_support if self.kernel.target.is_cuda else op.cpu_support,)

    def shared_address(self, array: Array, start: int) -> str:
        return f"shared + {start}"

    def local_array(self, array: Array) -> str:
        return f"alignas(64) {array.type.scalar} {array.name}[{array.size * array.type.width}];"

    def assignment(self, target: Value, source: Value) -> str:
        return f"{target.name} = {source.name};"

    def loop_head(self, body: Block) -> str:
        return "for (;;) {"

    def program(self) -> Program:
        body = "\n".join(self._block(self.kernel.body, "    "))
        parts = [
            SCALAR_TYPES,
            self.macros,
            *(self.line_type(type) for type in self._types if type.width > 1),
            *filter(None, self._support),
            self._arguments(),
            self.functions(_indented(self._constants(body)), _indented(self._variables()), body),
        ]
        return Program(self.entry, self.kernel.target.name, "\n".join(parts), self.options)

    def _arguments(self) -> str:
        """Launchers fill this layout. A tensor whose shape is never read has none, so one binary serves all ranks."""
        members = ["i64 cubes[3];", *(f"{scalar.type} {scalar.name};" for scalar in self.kernel.scalars)]
        for tensor in self.kernel.tensors:
            layout = f" i64 {tensor.name}_layout[{2 * tensor.rank}];" if tensor.layout_is_read and tensor.rank else ""
            members.append(f"{tensor.type}* {tensor.name};{layout}")
        return f"struct Arguments {{\n{_indented(members)}\n}};"

    def _constants(self, body: str) -> list[str]:
        kernel, lines = self.kernel, list[str]()
        sizes = dict(zip("xyz", kernel.units, strict=True), cluster=kernel.cluster)
        for position in reversed(POSITIONS):
            if re.search(rf"\b{position.name}\b", "".join(lines)) or position.name in body:
                value = (self.lowering(position) or "").format(**sizes)
                lines.insert(0, f"const i64 {position.name} = {value};")
        lines += [f"const {scalar.type} {scalar.name} = arguments.{scalar.name};" for scalar in kernel.scalars]
        for tensor in kernel.tensors:
            lines.append(f"{tensor.type}* const {tensor.name} = arguments.{tensor.name};")
            for index, size in enumerate(tensor.shape + tensor.strides if tensor.layout_is_read else ()):
                lines.append(f"const i64 {size.name} = arguments.{tensor.name}_layout[{index}];")
        return lines + [
            f"{array.type.scalar}* const {array.name} = ({array.type.scalar}*)({self.shared_address(array, start)});"
            for array, start in kernel.shared
        ]

    def _variables(self) -> list[str]:
        names: dict[Type, list[str]] = {}
        for variable in self.kernel.variables:
            names.setdefault(variable.type, []).append(variable.name)
        arrays = list(map(self.local_array, self.kernel.locals))
        return [f"{type} {', '.join(of_type)};" for type, of_type in names.items()] + arrays

    def _block(self, block: Block, indent: str) -> Iterator[str]:
        for statement in block.statements:
            match statement:
                case Operation():
                    if text := self._operation(statement):
                        yield indent + text
                case Assign(target, source) if target.name != source.name:
                    yield indent + self.assignment(target, source)
                case Block():
                    yield from self._block(statement, indent)
                case If(condition, then, otherwise):
                    yield f"{indent}if ({condition.name}) {{"
                    yield from self._block(then, indent + "    ")
                    if lines := list(self._block(otherwise, indent + "    ")):
                        yield from (f"{indent}}} else {{", *lines)
                    yield indent + "}"
                case Loop(body):
                    yield from (indent + self.loop_head(body), *self._block(body, indent + "    "), indent + "}")
                case Jump(label):
                    yield f"{indent}goto {label.name};"
                case Label(name):
                    yield f"{indent}{name}:;"

    def _operation(self, operation: Operation) -> str:
        op, operands, result, fields, _ = operation
        self._support.update(dict.fromkeys(self.support(op)))
        self._types.update((field, None) for field in fields.values() if isinstance(field, Type))
        template, names = self.lowering(op) or "", [operand.name for operand in operands]
        if result is None:
            return template.format(*names, **fields)
        repeat, type, target = "", result.type, result.name
        if op.lanewise and type.width > 1:
            if whole := self.lowering_for_lines(op):
                template = whole
            else:
                names = [f"{each.name}[lane]" if each.type.width > 1 else each.name for each in operands]
                repeat, type, target = f"LANES({type.width}) ", type.scalar, target + "[lane]"
        text = template.format(*names, T=type, r=target, **fields)
        return repeat + (text if text.endswith(";") else f"{target} = {text};")


@cache
def runtime_source(folder: str, *names: str) -> str:
    """These headers of a target's runtime."""
    return "\n".join((Path(__file__).parent / folder / "runtime" / f"{name}.h").read_text() for name in names)


def _indented(lines: list[str]) -> str:
    return "\n".join("    " + line for line in lines)
