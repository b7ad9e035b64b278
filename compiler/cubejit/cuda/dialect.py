"""CUDA C++ without headers."""

import math

from cubejit.cuda.assembly import asm_statement
from cubejit.emitter import Emitter
from cubejit.ir.nodes import Op, Operation
from cubejit.ir.types import Type


class CudaEmitter(Emitter):
    options: tuple[str, ...] = ("--minimal", "--std=c++17", "--diag-suppress=111,128,177,550")  # dead code
    macros = """\
#define INLINE static __device__ __forceinline__
#define LANES(width) _Pragma("unroll") for (int lane = 0; lane < width; lane++)
#define COPY_BITS(to, from) { const auto bits = from; memcpy(&to, &bits, sizeof bits); }
#define SHARED(pointer) u32(__cvta_generic_to_shared(pointer))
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
        kernel = self.kernel
        bounds = ", ".join(map(str, filter(None, (math.prod(kernel.units), kernel.resident_cubes))))
        cluster = f" __cluster_dims__{kernel.cluster}" if math.prod(kernel.cluster) > 1 else ""
        maps = "".join(f", const __grid_constant__ TensorMap {name}" for name in self.tensor_maps)
        return f"""\
struct alignas(64) TensorMap {{ u64 words[16]; }};
extern "C" __global__ void __launch_bounds__({bounds}){cluster} {self.entry}(const Arguments arguments{maps}) {{
    extern __shared__ __align__({kernel.shared_alignment}) char shared[];
{constants}
{variables}
{body}
}}
"""

    @property
    def tensor_maps(self) -> list[str]:
        return [f"{tensor.name}_map" for tensor in self.kernel.tensors if tensor.tiling]

    def _operation(self, operation: Operation) -> str:
        return super()._operation(operation) if operation.op.ptx is None else asm_statement(operation)
