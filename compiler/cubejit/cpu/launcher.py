"""Launches a generated kernel on the host. runtime/entry.h is the other side."""

import ctypes
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubejit import arrays, openmp
from cubejit.cpu import host, loader
from cubejit.dtypes import numpy_dtype
from cubejit.ops.printing import printing, prints
from cubejit.specialization import Specialization

OUT_OF_MEMORY = 2
_FASTCALL = 0x80
_PYTHON_FUNCTIONS = (
    "PyBytes_AsString",
    "PyLong_AsLong",
    "PyLong_FromLong",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)

_libc = ctypes.CDLL(None)
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _immortal(content: bytes) -> int:
    """Memory that is never freed, since the pool's threads outlive the interpreter."""
    address = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", _libc))(len(content))
    ctypes.memmove(address, content, len(content))
    return address


def _describe_python() -> bytes:
    """The `Python` struct, with this process's one pool."""
    no_threads, scratch_key = bytes(128), ctypes.c_uint()
    pool = _immortal(no_threads)
    os.register_at_fork(after_in_child=lambda: ctypes.memmove(pool, no_threads, len(no_threads)))
    if error := _libc.pthread_key_create(ctypes.byref(scratch_key), _libc.free):
        raise OSError(error, os.strerror(error))
    functions = [_address(getattr(ctypes.pythonapi, name)) for name in _PYTHON_FUNCTIONS]
    pools = pool, ctypes.addressof(openmp.functions)
    return struct.pack("10Q", *functions, *pools, scratch_key.value, id(np.ndarray), object.__basicsize__)


_PYTHON, _NAME = _describe_python(), _immortal(b"kernel\0")


class Launcher:
    def __init__(self, kernel: Specialization) -> None:
        self._kernel, library = kernel, loader.load(kernel.program)
        ctypes.memmove(ctypes.addressof(ctypes.c_char.in_dll(library, "cubejit_python")), _PYTHON, len(_PYTHON))
        self._dtypes = [numpy_dtype(tensor.type.name) for tensor in kernel.tensors]
        # As a built-in function the entry costs a twentieth of a ctypes call.
        method = _immortal(struct.pack("4Q", _NAME, _address(library.cubejit_enter), _FASTCALL, 0))
        dtype_addresses = struct.pack(f"{len(self._dtypes)}Q", *map(id, self._dtypes))
        # Takes the packed scalars, the threads and plain NumPy arrays. It returns 0 if it ran.
        self._entry: Callable[..., int] = _new_builtin(method, dtype_addresses, None)
        if prints(library):
            self._entry = printing(library)(self._entry)

    def launch(
        self, cubes: tuple[int, int, int], scalars: bytes, tensors: Sequence[arrays.Array]
    ) -> Callable[..., int]:
        """Returns the entry, which repeats it on other arrays like these."""
        status = self._entry(scalars, host.threads(), *tensors)
        if status and status != OUT_OF_MEMORY:
            status = self._entry(scalars, host.threads(), *map(self._plain, range(len(tensors)), tensors))
        if status:
            raise MemoryError(f"{self._kernel.name} got no memory for its shared arrays")
        return self._entry

    def _plain(self, index: int, array: arrays.Array) -> np.ndarray:
        """A view that the entry accepts."""
        return self._kernel.host_view(self._kernel.tensors[index], array).view(self._dtypes[index])
