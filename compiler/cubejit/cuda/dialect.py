"""CUDA C++ without headers."""

import math
import re
from functools import cached_property

from cubejit.cuda.assembly import asm_statement
from cubejit.cuda.fragments import Fragments
from cubejit.emitter import Emitter
from cubejit.ir.nodes import Block, Op, Operation, Value
from cubejit.ir.types import Type
from cubejit.ops.memory import Array

_SUBSCRIPT = re.compile(r"(v(?<!\wv)\d+)\[")  # of a line. An operator[] would cost a call to inline for each

_REPEATED, _LANE = re.compile(r"LANES\((\d+)\) (.*)"), re.compile(r"\blane\b")
_WHOLE = re.compile(r"v\d+\b(?!\.lanes\[(?:i64\()?\d+\)?\])")
_FIXED_LANE = re.compile(r"(v\d+)\.lanes\[(?:i64\()?(\d+)\)?\]")
_NEXT_BARE_PTX = re.compile(r'" :  : \);(\n *)asm volatile\("(?=[^"]*" :  : \);)')  # two without operands become one


class CudaEmitter(Emitter):
    options: tuple[str, ...] = ("--minimal", "--std=c++17", "--diag-suppress=111,128,177,550")  # dead code
    macros = """\
#define INLINE static __device__ __forceinline__
template <class T> struct Plain { typedef T type; };
template <class T> struct Plain<T&> { typedef T type; };
#define COPY_BITS(to, from) to = __builtin_bit_cast(Plain<decltype(to)>::type, from)
#define SHARED(pointer) u32(__cvta_generic_to_shared(pointer))
#define FLOAT_INF __longlong_as_double(0x7ff0000000000000)
#define FLOAT_NAN __longlong_as_double(0x7ff8000000000000)"""

    def lowering(self, op: Op) -> str | None:
        return op.cuda

    def line_type(self, type: Type) -> str:
        scalar = type.scalar
        alignment = min(scalar.bytes * type.width, self.kernel.target.line_bytes)
        return f"struct alignas({alignment}) {type} {{ {scalar} lanes[{type.width}]; }};"

    def local_array(self, array: Array) -> str:
        if not array.is_in_registers:
            return super().local_array(array)
        # As variables of C++, they would double NVRTC's time.
        return f'asm volatile(".reg .{"f32" if array.type.is_float else "s32"} {array.name}_<{array.size}>;");'

    def assignment(self, target: Value, source: Value) -> str:
        if move := self.fragments.assignment(target, source):
            return _with_lanes(move)
        if target.type.width == 1 or target.type.bits < 32:
            return super().assignment(target, source)
        return " ".join(f"{target.name}.lanes[{at}] = {source.name}.lanes[{at}];" for at in range(target.type.width))

    def loop_head(self, body: Block) -> str:
        # A loop around tensor cores or asynchronous copies is scheduled by hand. Unrolled, it is only slow to compile.
        is_pipelined = any(each.op.is_volatile_ptx for each in body.operations())
        head = super().loop_head(body)
        return f'_Pragma("unroll 1") {head}' if is_pipelined else head

    def functions(self, constants: str, variables: str, body: str) -> str:
        kernel, (variables, body) = self.kernel, self._split_lines(variables, body)
        body = _NEXT_BARE_PTX.sub(r'\\n"\1"', body)
        bounds = ", ".join(map(str, filter(None, (math.prod(kernel.units), kernel.resident_cubes))))
        cluster = f" __cluster_dims__{kernel.cluster}" if math.prod(kernel.cluster) > 1 else ""
        maps = "".join(f", const __grid_constant__ TensorMap {name}" for name in self.tensor_maps)
        return f"""\
struct alignas(64) TensorMap {{ u64 words[16]; }};
extern "C" __global__ void __launch_bounds__({bounds}){cluster} {self.entry}(const Arguments arguments{maps}) {{
    extern __shared__ __align__({kernel.shared_alignment}) char shared[];
{constants}
{variables}{self.fragments.declarations()}
{body}
}}
"""

    @cached_property
    def fragments(self) -> Fragments:
        return Fragments(self.kernel.fragments)

    @property
    def tensor_maps(self) -> list[str]:
        return [f"{tensor.name}_map" for tensor in self.kernel.tensors if tensor.tiling]

    def _split_lines(self, variables: str, body: str) -> tuple[str, str]:
        """A line that is only used lane by lane becomes scalars, which saves NVRTC the work of finding that out."""
        whole = set(_WHOLE.findall(body))
        split = {name for name, _ in _FIXED_LANE.findall(body)} - whole
        for line in self.kernel.variables:
            if line.name in split:
                lanes = ", ".join(f"{line.name}_{at}" for at in range(line.type.width))
                variables += f"\n    {line.type.scalar} {lanes};"
        return variables, _FIXED_LANE.sub(lambda use: use[0] if use[1] in whole else f"{use[1]}_{use[2]}", body)

    def _operation(self, operation: Operation) -> str:
        fetches, operation = self.fragments.rewritten(operation)
        return _with_lanes(fetches + self.statement(operation))

    def statement(self, operation: Operation) -> str:
        text = super()._operation(operation) if operation.op.ptx is None else asm_statement(operation)
        if repeated := _REPEATED.fullmatch(text):  # NVRTC takes ten times as long to unroll it
            return " ".join(_LANE.sub(str(lane), repeated[2]) for lane in range(int(repeated[1])))
        return text


def _with_lanes(statements: str) -> str:
    return _SUBSCRIPT.sub(lambda line: f"{line[1]}.lanes[", statements)
