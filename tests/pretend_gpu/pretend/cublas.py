"""cuBLAS. Each function is logged on its handle's stream, and computes nothing."""

from pretend import gpu
from pretend.driver import AddressOut, IntOut
from pretend.tables import Address, replace, succeed

_streams = {}  # by handle


def install(module):
    functions = {name: _logged(name) if "gemm" in name.lower() else succeed for name in module.__pyx_capi__}
    ours = (cublasCreate, cublasSetStream, cublasGetPointerMode)
    replace(module, functions | {function.__name__: function for function in ours})


def _logged(name):
    def call(handle: Address):
        gpu.queue(gpu.Work(name, _streams[handle]), lambda: gpu.LAUNCH_SECONDS)

    return call


def cublasCreate(handle: AddressOut):
    handle[0] = len(_streams) + 1
    _streams[handle[0]] = 0


def cublasSetStream(handle: Address, stream: Address):
    _streams[handle] = stream


def cublasGetPointerMode(handle: Address, mode: IntOut):
    mode[0] = 0
