"""A kernel language and compiler for CUDA and the CPU."""
# ruff: noqa: F401, F403

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cubejit import arrays, dtypes
from cubejit.binaries import binary_for
from cubejit.cpu.host import threads
from cubejit.devices import Gpu, gpu_for, target_named
from cubejit.errors import CompileError, KernelFault, MissingToolchain, Unsupported
from cubejit.functions import function
from cubejit.ir.types import *
from cubejit.kernels import Kernel, Launch, cpu_kernel, kernel
from cubejit.observers import Observer, observing
from cubejit.ops.arithmetic import *
from cubejit.ops.casts import *
from cubejit.ops.complexes import *
from cubejit.ops.lines import *
from cubejit.ops.maths import *
from cubejit.ops.memory import *
from cubejit.ops.scratch import *
from cubejit.ops.topology import *
from cubejit.parameters import SequenceArg, comptime
from cubejit.simulator import simulate
from cubejit.source import Source
from cubejit.target import MAX_CLUSTER, Target
from cubejit.tensor_map import TensorMap, Tiles

if TYPE_CHECKING:
    from cubejit.ops.atomics import *
    from cubejit.ops.barriers import *
    from cubejit.ops.clusters import *
    from cubejit.ops.cooperative import *
    from cubejit.ops.copies import *
    from cubejit.ops.dots import *
    from cubejit.ops.inline_ptx import *
    from cubejit.ops.integers import *
    from cubejit.ops.mma import *
    from cubejit.ops.planes import *
    from cubejit.ops.syncs import *
    from cubejit.ops.tma import *
    from cubejit.ops.wgmma import *
else:
    # An application with a tune cache compiles few kernels, so these load when one names them.
    _ON_FIRST_USE = "dots planes atomics integers syncs inline_ptx copies barriers mma cooperative tma wgmma clusters"

    def __getattr__(name: str) -> Any:
        for each in () if name.startswith("_") else _ON_FIRST_USE.split():
            if name in (module := import_module(f"cubejit.ops.{each}")).__all__:
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'cubejit' has no attribute {name!r}")
