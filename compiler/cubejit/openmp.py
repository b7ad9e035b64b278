"""Lets CPU launches run on PyTorch's OpenMP threads.

Those spin for milliseconds after each of PyTorch's operations, so threads of our own would have to share their cores.
"""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_FUNCTIONS = "GOMP_parallel", "omp_get_max_threads"  # Intel's and LLVM's runtimes have these names too
_FLAGS_FIELD, _FORKED_WITHOUT_EXEC = 6, 0x40  # in /proc/self/stat, after the command's name

# The struct `OpenMp` of cpu/runtime/pool.h. While it holds zeros, launches use their own pool.
functions = (ctypes.c_void_p * len(_FUNCTIONS))()


@cache
def use_pytorch_threads() -> None:
    """For all later launches of this process. A forked child keeps its own pool: there GNU's OpenMP would hang."""
    with suppress(OSError, AttributeError):  # PyTorch can be built without OpenMP
        if not _is_forked():
            library = ctypes.CDLL(sys.modules["torch"]._C.__file__)
            functions[:] = [ctypes.cast(getattr(library, name), ctypes.c_void_p) for name in _FUNCTIONS]


def _is_forked() -> bool:
    """Linux knows even of a fork that came before this module's import."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return bool(int(fields[_FLAGS_FIELD]) & _FORKED_WITHOUT_EXEC)


os.register_at_fork(after_in_child=lambda: ctypes.memset(functions, 0, ctypes.sizeof(functions)))
