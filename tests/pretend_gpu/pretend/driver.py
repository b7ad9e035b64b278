"""The CUDA driver."""

import ctypes
import fcntl
import os
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint
from dataclasses import dataclass
from functools import cache

from pretend import gpu
from pretend.gpu import CudaError, Work
from pretend.tables import Address, replace, succeed

MOST_THREADS = 512  # in a block of any kernel, as if by its registers
CONSTANT_BYTES = 8
IntOut, AddressOut = POINTER(c_int), POINTER(Address)


@dataclass
class Function:
    name: str
    shared_bytes: int = 48 << 10


class ThreadState(threading.local):
    def __init__(self):
        self.contexts = []  # a stack; a context's handle is its GPU's ordinal plus 1


_functions = [None]  # by handle
_thread = ThreadState()
_constant = ctypes.create_string_buffer(CONSTANT_BYTES)  # every module's, by whatever name
_initialized_in = None


def install(module):
    functions = {name: function for name, function in globals().items() if name.startswith("cu")}
    replace(module, functions | {"cuModuleUnload": succeed})


def constant():
    return _constant.raw


def current_gpu():
    return _thread.contexts[-1] - 1 if _thread.contexts else 0


def make_current(ordinal):
    _create_context()
    _thread.contexts[-1:] = [ordinal + 1]


@cache
def _create_context():
    """Each process notes its first in the file PRETEND_CONTEXTS. With PRETEND_EXCLUSIVE, one process may have any."""
    if not (path := os.environ.get("PRETEND_CONTEXTS")):
        return None
    held = open(path, "a")  # noqa: SIM115  until the process ends
    if os.environ.get("PRETEND_EXCLUSIVE"):
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CudaError(CudaError.UNAVAILABLE) from None
    print(os.getpid(), file=held, flush=True)
    return held


def cuInit():
    """CUDA does not work in the fork of a process that has used it."""
    global _initialized_in
    if _initialized_in not in (None, os.getpid()):
        raise CudaError(CudaError.NOT_INITIALIZED)
    _initialized_in = os.getpid()
    if not gpu.visible():
        raise CudaError(CudaError.NO_DEVICE)


def cuDriverGetVersion(version: IntOut):
    version[0] = 13000


def cuGetErrorName(code: c_int, text: POINTER(c_char_p)):
    text[0] = b"an error of the pretend driver"


cuGetErrorString = cuGetErrorName


def cuDeviceGetCount(count: IntOut):
    count[0] = len(gpu.visible())


def cuDeviceGet(device: IntOut, ordinal: c_int):
    device[0] = ordinal


def cuDeviceGetName(name: Address, size: c_int, device: c_int):
    model = b"Old GPU" if gpu.is_old(device) else b"New GPU"
    if os.environ.get("PRETEND_MIG"):
        model += b" MIG 1g.10gb"
    ctypes.memmove(name, model, len(model) + 1)


def cuDeviceGetUuid(uuid: Address, device: c_int):
    ctypes.memmove(uuid, gpu.number(device).to_bytes(16), 16)


def cuDeviceTotalMem(size: AddressOut, device: c_int):
    size[0] = gpu.MEMORY_BYTES


def cuDeviceGetAttribute(value: IntOut, which: c_int, device: c_int):
    value[0] = gpu.attribute(which, device)


def cuDevicePrimaryCtxRetain(context: AddressOut, device: c_int):
    _create_context()
    context[0] = device + 1


def cuCtxPushCurrent(context: Address):
    _thread.contexts.append(context)


def cuCtxPopCurrent():
    _thread.contexts.pop()


def cuCtxGetCurrent(context: AddressOut):
    context[0] = _thread.contexts[-1] if _thread.contexts else 0


def cuCtxGetDevice(device: IntOut):
    _require_current_context()
    device[0] = current_gpu()


def cuCtxSynchronize():
    _require_current_context()
    gpu.synchronize()


def cuStreamIsCapturing(stream: Address, status: IntOut):
    status[0] = gpu.streams[stream].graph is not None


def cuModuleLoadData(module: AddressOut, image: Address):
    _require_current_context()
    if ctypes.string_at(image, 4) != b"\x7fELF":
        raise CudaError(CudaError.INVALID_IMAGE)
    module[0] = 1


def cuModuleGetFunction(function: AddressOut, module: Address, name: c_char_p):
    function[0] = len(_functions)
    _functions.append(Function(name.decode()))


def cuModuleGetGlobal(address: AddressOut, size: AddressOut):
    address[0] = ctypes.addressof(_constant)
    if size:
        size[0] = CONSTANT_BYTES


def cuFuncGetAttribute(value: IntOut, which: c_int):
    value[0] = MOST_THREADS if which == 0 else 0


def cuFuncSetAttribute(function: Address, which: c_int, value: c_int):
    if which != 8:  # the most dynamic shared memory
        raise CudaError(CudaError.INVALID_VALUE)
    _functions[function].shared_bytes = value


def cuMemcpyHtoDAsync(target: Address, source: Address, size: c_size_t, stream: Address):
    gpu.copy(target, source, size, stream, from_host=True)


def cuMemcpyDtoDAsync(target: Address, source: Address, size: c_size_t, stream: Address):
    gpu.copy(target, source, size, stream)


def cuLaunchKernel(
    function: Address,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Address,
    parameters: AddressOut,
):
    _require_current_context()
    if shared_bytes > _functions[function].shared_bytes:
        raise CudaError(CudaError.INVALID_VALUE)
    grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    gpu.launch(Work(_functions[function].name, stream, grid=grid, block=block, shared_bytes=shared_bytes), parameters)


def _require_current_context():
    if not _thread.contexts:
        raise CudaError(CudaError.INVALID_CONTEXT)
