"""CUDA C++ without headers."""

import math

from cubejit.emitter import Emitter
from cubejit.ir.nodes import Op
from cubejit.ir.types import Type


class CudaEmitter(Emitter):
    options = ("--minimal", "--std=c++17", "--diag-suppress=111,128,177,550")  # unreachable code, unused variables
    macros = """\
#define INLINE static __device__ __forceinline__
#define LANES(width) _Pragma("unroll") for (int lane = 0; lane < width; lane++)
#define COPY_BITS(to, from) { const auto bits = from; memcpy(&to, &bits, sizeof bits); }
#define FLOAT_INF __longlong_as_double(0x7ff0000000000000)
#define FLOAT_NAN __longlong_as_double(0x7ff8000000000000)"""

    def lowering(self, op: Op) -> str | None:
        return op.cuda

    def line_type(self, type: Type) -> str:
        scalar = type.scalar
        alignment = min(scalar.bytes * type.width, self.kernel.target.line_bytes)
        return (
            f"struct alignas({alignment}) {type} {{ {scalar} lanes[{type.width}]; "
            f"__device__ {scalar}& operator[](i64 lane) {{ return lanes[lane]; }} }};"
        )

    def functions(self, constants: str, variables: str, body: str) -> str:
        return f"""\
extern "C" __global__ void __launch_bounds__({math.prod(self.kernel.units)}) {self.entry}(const Arguments arguments) {{
    extern __shared__ __align__(128) char shared[];
{constants}
{variables}
{body}
}}
"""
