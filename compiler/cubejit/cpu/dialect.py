"""C++ for the host: lines are vector types, and a runtime that Python calls directly is linked in."""

import math
from dataclasses import replace

from cubejit.emitter import SCALAR_TYPES, Emitter, runtime_source
from cubejit.ir.nodes import Op
from cubejit.ir.types import Type
from cubejit.program import Program
from cubejit.target import PLANE_DIM

_UNIT_PARAMETERS = "const Arguments& arguments, const i64 cube, const i64 unit, char* const shared"
# For a kernel that has no lines of its own. g++ adds a copy of each loop for arrays that are dense and apart.
_VECTORISE = ("-fversion-loops-for-strides", "-fvect-cost-model=dynamic")


class CpuEmitter(Emitter):
    options = (
        "-O2",
        "-std=gnu++17",
        "-fwrapv",
        "-ffp-contract=fast",
        "--param=avoid-fma-max-bits=0",  # or g++ tuning for AMD splits the multiply from the add
        "-fno-strict-aliasing",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fno-exceptions",
        "-fno-tree-loop-distribute-patterns",  # a short copy must not become a call of memcpy
        "-w",
    )
    macros = """\
#define INLINE static inline __attribute__((always_inline))
#define LANES(width) for (int lane = 0; lane < width; lane++)
#define COPY_BITS(to, from) { const auto bits = from; __builtin_memcpy(&to, &bits, sizeof bits); }
#define FLOAT_INF __builtin_inf()
#define FLOAT_NAN __builtin_nan("")
template <class T> struct __attribute__((packed)) Unaligned { T value; };
#define UNALIGNED(type, address) (((Unaligned<type>*)(address))->value)"""

    def program(self) -> Program:
        # Compiling the runtime with each kernel would take longer than a small kernel does.
        source = "\n".join([SCALAR_TYPES, runtime_source("cpu", "kernel", "pool", "entry")])
        runtime = Program("runtime", self.kernel.target.name, source, (*self.options, "-c"))
        program = replace(super().program(), runtime=runtime)
        has_lines = any(variable.type.width > 1 for variable in self.kernel.variables)
        return program if has_lines else replace(program, options=self.options + _VECTORISE)

    def lowering(self, op: Op) -> str | None:
        return op.cpu

    def lowering_for_lines(self, op: Op) -> str | None:
        return op.cpu_lines

    def line_type(self, type: Type) -> str:
        lane = f"i{type.bits}" if type.is_bool else type.scalar
        return (
            f"typedef {lane} {type} __attribute__((vector_size({type.bytes}))); "
            f"typedef {type} {type}_unaligned __attribute__((aligned(1)));"
        )

    def functions(self, constants: str, variables: str, body: str) -> str:
        sizes = f"const i64 UNITS = {math.prod(self.kernel.units)}, SHARED_BYTES = {self.kernel.shared_bytes};"
        cube = self._units_in_turns if self.kernel.synchronises else self._units_in_order
        return "\n".join([sizes, cube(constants, variables, body), runtime_source("cpu", "kernel"), self._entry()])

    def _units_in_order(self, constants: str, variables: str, body: str) -> str:
        reference = "&" if math.prod(self.kernel.units) == 1 else ""
        return f"""\
INLINE void run_unit({_UNIT_PARAMETERS}) {{
{constants}
{variables}
{body}
}}
const i64 SCRATCH_BYTES = SHARED_BYTES;
INLINE void run_cube(const Arguments& given, i64 cube, char* scratch) {{
    const auto{reference} arguments = given;  // a store cannot change a copy
    for (i64 unit = 0; unit < UNITS; unit++) run_unit(arguments, cube, unit, scratch);
}}"""

    def _units_in_turns(self, constants: str, variables: str, body: str) -> str:
        """A unit keeps its variables in a struct, so that it can return at a barrier and later go on from there."""
        return f"""\
const i64 PLANE_DIM = {PLANE_DIM};
enum State {{ READY, FOR_PLANE, FOR_CUBE, DONE }};
#define WAIT_AT(state, place) {{ resume_at = place; return state; case place:; }}
#define WAIT(state) WAIT_AT(state, __COUNTER__ + 1)
struct __attribute__((visibility("hidden"))) Unit {{
    int resume_at;
    State state;
    u32 awaited;  // the units of its plane that it waits for
{variables}
    State run({_UNIT_PARAMETERS});
}};
inline State Unit::run({_UNIT_PARAMETERS}) {{
{constants}
    switch (resume_at) {{ case 0:;
{body}
    }}
    return DONE;
}}
{runtime_source("cpu", "turns")}"""

    def _entry(self) -> str:
        tensors = self.kernel.tensors
        reads = []
        for tensor in tensors:
            rank = tensor.rank if tensor.layout_is_read else -1
            needs = f"{tensor.type.bytes}, {rank}, {int(tensor.is_written)}, {tensor.alignment}, {tensor.line_width}"
            reads.append(f"{{__builtin_offsetof(Arguments, {tensor.name}), {needs}}}, ")
        scalar_bytes = f"__builtin_offsetof(Arguments, {tensors[0].name})" if tensors else "sizeof(Arguments)"
        return f"""\
extern "C" void {self.entry}(const Arguments& arguments, i64 first, i64 end, char* scratch) {{
    for (i64 cube = first; cube < end; cube++) run_cube(arguments, cube, scratch);
}}
static const TensorSlot slots[] = {{{"".join(reads)}{{}}}};
const Kernel cubejit_kernel = {{
    {self.entry}, SCRATCH_BYTES, sizeof(Arguments), {scalar_bytes}, {len(tensors)}, slots
}};
"""
