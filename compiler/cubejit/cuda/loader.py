"""Loads a CUDA program onto a GPU and launches it."""

from array import array
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cubejit import arrays
from cubejit.binaries import binary_for
from cubejit.cuda import driver
from cubejit.cuda.driver import check
from cubejit.cuda.limits import Limits
from cubejit.program import Program
from cubejit.target import Dim3

_SHARED_BYTES_WITHOUT_ASKING = 48 << 10


class Function:
    """A kernel on one GPU. It is never unloaded, since a captured graph may hold it."""

    def __init__(self, program: Program, gpu: int) -> None:
        binary = binary_for(program)
        self.name, self.gpu, self.cubin = program.entry, gpu, binary.image
        self._api = driver.api()
        self._captured: dict[bytes, np.ndarray] = {}  # the constants that graphs read at each replay, by content
        with driver.using(gpu):
            self._module = check(self._api.cuModuleLoadData(binary.image))
            self._handle = check(self._api.cuModuleGetFunction(self._module, binary.symbol.encode()))
            static = self._attribute("SHARED_SIZE_BYTES")
            most_shared = driver.attribute(gpu, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - static
            self._limits = Limits(self.name, self._attribute("MAX_THREADS_PER_BLOCK"), most_shared)
            self._unasked_shared = _SHARED_BYTES_WITHOUT_ASKING - static

    def starter(self, grid: Dim3, block: Dim3, shared_bytes: int) -> Callable[[int, Sequence[array]], None]:
        """Checks a geometry, and returns what launches it given a stream and each parameter's bytes."""
        self._limits.check_launch(grid, block, shared_bytes)
        if 0 in grid:
            return lambda stream, parameters: None
        if shared_bytes > self._unasked_shared:
            with driver.using(self.gpu):
                which = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                check(self._api.cuFuncSetAttribute(self._handle, which, self._limits.shared_bytes))
            self._unasked_shared = self._limits.shared_bytes
        context, push, pop = driver.primary_context(self.gpu), self._api.cuCtxPushCurrent, self._api.cuCtxPopCurrent
        launch = partial(self._api.cuLaunchKernel, self._handle, *grid, *block, shared_bytes)

        def start(stream: int, parameters: Sequence[array]) -> None:
            pointers = array("Q", [parameter.buffer_info()[0] for parameter in parameters])
            check(push(context))  # driver.using would take as long as the rest
            try:
                check(launch(stream, pointers.buffer_info()[0], 0))
            finally:
                pop()

        return start

    def set_constant(self, name: str, value: arrays.Array, stream: int) -> None:
        """`value` is a dense array: NumPy's, or one on a GPU."""
        with driver.using(self.gpu):
            status, address, size = self._api.cuModuleGetGlobal(self._module, name.encode())
            self._limits.check_constant(name, None if status else size, value.nbytes)
            if type(value) is not np.ndarray:
                check(self._api.cuMemcpyDtoDAsync(address, arrays.pointer(value), value.nbytes, stream))
                return
            if check(self._api.cuStreamIsCapturing(stream)):  # the graph keeps the address, and not the values
                value = self._captured.setdefault(value.tobytes(), value.copy())
            check(self._api.cuMemcpyHtoDAsync(address, value.ctypes.data, value.nbytes, stream))

    def _attribute(self, name: str) -> int:
        which = getattr(self._api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return check(self._api.cuFuncGetAttribute(which, self._handle))


_loaded: dict[tuple[str, int], Function] = {}


def load(program: Program, gpu: int) -> Function:
    if (program.digest, gpu) not in _loaded:
        _loaded[program.digest, gpu] = Function(program, gpu)
    return _loaded[program.digest, gpu]
