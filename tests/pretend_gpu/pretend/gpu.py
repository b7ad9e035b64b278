"""The pretend GPUs. Their memory is the host's. Work waits in its stream's queue until something synchronises."""

import ctypes
import math
import os
import struct
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

L2_BYTES = 256 << 10
MEMORY_BYTES = 1 << 30
LAUNCH_SECONDS, THREAD_SECONDS = 2e-6, 1e-9
OLD_GPU = "7"  # it is of another model than the rest

_FIRST_ADDRESS = 4096
_ALL_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(_FIRST_ADDRESS))


class CudaError(Exception):
    """Makes the present call of CUDA return this code."""

    INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, UNAVAILABLE, NO_DEVICE = 1, 2, 3, 46, 100
    INVALID_IMAGE, INVALID_CONTEXT, ILLEGAL_ADDRESS = 200, 201, 700


class Work(NamedTuple):
    """An entry of the log."""

    what: str  # "memset", "copy", "event", "synchronize", or the name of a kernel or of a function of cuBLAS
    stream: int | None = None  # None for the whole device
    bytes: int = 0
    grid: tuple = ()
    block: tuple = ()
    shared_bytes: int = 0
    arguments: tuple = ()  # of a kernel in `kernels`: a tuple of numbers for each parameter


class Kernel(NamedTuple):
    """What a test says of a kernel, since no machine code runs."""

    parameters: tuple[str, ...]  # the format of each, for `struct`
    run: Callable[[Work], float | None] = lambda work: None  # it may return its seconds


class Stream:
    def __init__(self):
        self.queue = deque()
        self.seconds = 0.0  # that its finished work took
        self.graph = None  # while it is captured, what was queued


def _hold(work):
    (seen,), (nanoseconds,) = work.arguments
    view(seen, (2,), np.float64)[:] = 1.9, 0  # gigahertz, and the longest gap
    return nanoseconds * 1e-9


kernels = {"hold": Kernel(("Q", "q"), _hold)}
streams = defaultdict(Stream)
_logs = []
_lost = False
_running = threading.RLock()  # whichever thread waits runs the queue


def visible():
    """The names of this process's GPUs: numbers or UUIDs."""
    return [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",") if name not in ("", "-1")]


def number(ordinal):
    """On its machine. A test sets PRETEND_FIRST_GPU to act as Slurm, which calls each job's first GPU 0."""
    name = visible()[ordinal]
    if name.isdigit():
        return int(name) + int(os.environ.get("PRETEND_FIRST_GPU", "0"))
    return int(name[-12:], 16)


def is_old(ordinal):
    return number(ordinal) == int(OLD_GPU)


def attribute(which, ordinal):
    """The driver and the runtime number them alike."""
    return {
        1: 1024,  # threads in a block
        8: 48 << 10,  # shared memory of a block
        10: 32,  # warp
        16: 114,  # multiprocessors
        20: 3 if os.environ.get("PRETEND_EXCLUSIVE") else 0,  # compute mode
        38: L2_BYTES,
        75: 8 if is_old(ordinal) else 9,  # compute capability
        97: 100_000,  # shared memory of a block that asks for more
    }.get(which, 0)


def view(address, shape, dtype, strides=None):
    if not math.prod(shape):
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _ALL_MEMORY, address - _FIRST_ADDRESS, strides)


@contextmanager
def logging():
    """Gives a list that gets all that is queued or waited for meanwhile."""
    _logs.append(log := [])
    try:
        yield log
    finally:
        _logs.pop()


def note(work):
    for log in _logs:
        log.append(work)


def later(stream, action):
    """Queues an action, which may return the seconds that it took."""
    require_context()
    captured = streams[stream].graph
    (streams[stream].queue if captured is None else captured).append(action)


def queue(work, action):
    note(work)
    later(work.stream, action)


def launch(work, addresses):
    """The parameters are copied now, as the driver does."""
    kernel = kernels.get(work.what, Kernel(()))
    arguments = [
        struct.unpack(form, ctypes.string_at(addresses[place], struct.calcsize(form)))
        for place, form in enumerate(kernel.parameters)
    ]
    work = work._replace(arguments=tuple(arguments))
    threads = math.prod(work.grid) * math.prod(work.block)
    queue(work, lambda: kernel.run(work) or LAUNCH_SECONDS + THREAD_SECONDS * threads)


def copy(target, source, size, stream, from_host=False):
    """The driver reads the host's memory at once, but a graph reads it at each replay."""
    if from_host and streams[stream].graph is None:
        source = ctypes.string_at(source, size)

    def action():
        ctypes.memmove(target, source, size)

    queue(Work("copy", stream, size), action)


def fill(target, byte, size, stream):
    def action():
        ctypes.memset(target, byte, size)

    queue(Work("memset", stream, size), action)


def finish(stream, until=lambda: False):
    """Runs a stream's queue. An illegal access ends the context, as on a real GPU."""
    global _lost
    require_context()
    state = streams[stream]
    with _running:
        while state.queue and not until():
            try:
                seconds = state.queue.popleft()()
            except CudaError:
                _lost = True
                raise
            state.seconds += seconds or 0.0


def synchronize(stream=None):
    note(Work("synchronize", stream))
    for each in list(streams) if stream is None else [stream]:
        finish(each)


def require_context():
    if _lost:
        raise CudaError(CudaError.ILLEGAL_ADDRESS)
