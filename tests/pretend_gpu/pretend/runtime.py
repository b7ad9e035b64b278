"""The CUDA runtime, which CuPy calls for memory, streams, events and graphs."""

import ctypes
import mmap
from ctypes import POINTER, c_float, c_int, c_size_t
from dataclasses import dataclass
from itertools import count

from pretend import driver, gpu
from pretend.driver import AddressOut, IntOut
from pretend.gpu import CudaError, Work
from pretend.tables import Address, replace, succeed

_HOST_TO_DEVICE = 1
_DEVICE_MEMORY = 2
_NOT_READY = 600


@dataclass
class Event:
    stream: int = 0
    seconds: float | None = 0.0  # on its stream's clock; None until the stream reaches it


_handles = count(0x1000, 16)
_blocks, _events, _graphs = {}, {}, {}  # by address or handle


def install(module):
    functions = {name: function for name, function in globals().items() if name.startswith("cuda")}
    needless = "cudaEventDestroy cudaStreamDestroy cudaGraphDestroy cudaGraphExecDestroy cudaFreeHost cudaGetLastError"
    replace(module, functions | dict.fromkeys(needless.split(), succeed))


def allocated_bytes():
    return sum(map(len, _blocks.values()))


cudaDriverGetVersion = cudaRuntimeGetVersion = driver.cuDriverGetVersion
cudaDeviceGetAttribute = driver.cuDeviceGetAttribute
cudaStreamIsCapturing = driver.cuStreamIsCapturing


def cudaGetDeviceCount(number: IntOut):
    driver.cuInit()
    driver.cuDeviceGetCount(number)


def cudaGetDevice(device: IntOut):
    driver.cuInit()
    device[0] = driver.current_gpu()


def cudaSetDevice(device: c_int):
    driver.cuInit()
    driver.make_current(device)


def cudaDeviceSynchronize():
    cudaSetDevice(driver.current_gpu())
    gpu.synchronize()


def cudaMalloc(address: AddressOut, size: c_size_t):
    cudaSetDevice(driver.current_gpu())
    if allocated_bytes() + size > gpu.MEMORY_BYTES:
        raise CudaError(CudaError.OUT_OF_MEMORY)
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    address[0] = ctypes.addressof(ctypes.c_char.from_buffer(block))
    _blocks[address[0]] = block


def cudaHostAlloc(address: AddressOut, size: c_size_t):
    block = ctypes.create_string_buffer(size)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(block))
    address[0] = ctypes.addressof(block)


def cudaFree(address: Address):
    cudaSetDevice(driver.current_gpu())
    if address:
        gpu.synchronize()
        del _blocks[address]


def cudaMemGetInfo(free: AddressOut, total: AddressOut):
    free[0], total[0] = gpu.MEMORY_BYTES - allocated_bytes(), gpu.MEMORY_BYTES


def cudaPointerGetAttributes(attributes: IntOut):
    attributes[0], attributes[1] = _DEVICE_MEMORY, driver.current_gpu()


def cudaMemcpyAsync(target: Address, source: Address, size: c_size_t, kind: c_int, stream: Address):
    gpu.copy(target, source, size, stream, from_host=kind == _HOST_TO_DEVICE)


def cudaMemcpy(target: Address, source: Address, size: c_size_t, kind: c_int):
    cudaMemcpyAsync(target, source, size, kind, 0)
    gpu.synchronize(0)


def cudaMemsetAsync(target: Address, byte: c_int, size: c_size_t, stream: Address):
    gpu.fill(target, byte, size, stream)


def cudaStreamCreate(stream: AddressOut):
    stream[0] = next(_handles)


cudaStreamCreateWithFlags = cudaStreamCreateWithPriority = cudaStreamCreate


def cudaStreamSynchronize(stream: Address):
    gpu.synchronize(stream)


def cudaStreamWaitEvent(stream: Address, event: Address):
    gpu.later(stream, lambda: _wait_for(_events[event]))


def cudaEventCreate(event: AddressOut):
    event[0] = next(_handles)
    _events[event[0]] = Event()


cudaEventCreateWithFlags = cudaEventCreate


def cudaEventRecord(event: Address, stream: Address):
    recorded = _events[event] = Event(stream, None)

    def reach():
        recorded.seconds = gpu.streams[stream].seconds

    gpu.queue(Work("event", stream), reach)


def cudaEventSynchronize(event: Address):
    gpu.note(Work("synchronize", _events[event].stream))
    _wait_for(_events[event])


def cudaEventQuery(event: Address):
    if _events[event].seconds is None:
        raise CudaError(_NOT_READY)


def cudaEventElapsedTime(milliseconds: POINTER(c_float), start: Address, stop: Address):
    cudaEventQuery(start)
    cudaEventQuery(stop)
    milliseconds[0] = 1e3 * (_events[stop].seconds - _events[start].seconds)


def _wait_for(event):
    gpu.finish(event.stream, until=lambda: event.seconds is not None)


def cudaStreamBeginCapture(stream: Address):
    gpu.streams[stream].graph = []


def cudaStreamEndCapture(stream: Address, graph: AddressOut):
    graph[0] = next(_handles)
    _graphs[graph[0]] = gpu.streams[stream].graph
    gpu.streams[stream].graph = None


def cudaGraphInstantiate(executable: AddressOut, graph: Address):
    executable[0] = graph


def cudaGraphLaunch(graph: Address, stream: Address):
    for action in _graphs[graph]:
        gpu.later(stream, action)
