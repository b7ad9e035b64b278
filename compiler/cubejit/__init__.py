"""A kernel language and compiler for CUDA and the CPU."""
# ruff: noqa: F401, F403

from cubejit.binaries import binary_for
from cubejit.errors import CompileError, MissingToolchain, Unsupported
from cubejit.functions import function
from cubejit.ir.types import Type, bf16, bool_, f16, f32, f64, i8, i16, i32, i64, type_of, u8, u16, u32, u64
from cubejit.kernels import Kernel, Launch, kernel
from cubejit.ops.arithmetic import *
from cubejit.ops.atomics import *
from cubejit.ops.casts import *
from cubejit.ops.lines import *
from cubejit.ops.maths import *
from cubejit.ops.memory import *
from cubejit.ops.planes import *
from cubejit.ops.topology import *
from cubejit.parameters import comptime
from cubejit.source import Source
from cubejit.target import Target, target_named
