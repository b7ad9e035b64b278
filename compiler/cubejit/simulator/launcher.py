"""Launches a kernel in the simulator, and turns its report into an exception. runtime/launch.h is the other side."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

from numpy.lib.array_utils import byte_bounds

from cubejit.codegen import Request, lower, trace
from cubejit.cpu import host, loader
from cubejit.emitter import SCALAR_TYPES, runtime_source
from cubejit.errors import KernelFault, Unsupported
from cubejit.ops.memory import Array
from cubejit.ops.printing import printing, prints
from cubejit.program import Program
from cubejit.simulator.dialect import SimulatorEmitter, describe, origin
from cubejit.target import Dim3, Target, check_grid
from cubejit.tensor_map import TensorMap, array_of

_FAULTS = ("out of bounds", "misaligned", "uninitialised", "race", "divergent barrier", "deadlock", "misuse")
_SPACES = ("global", "shared", "local")
_PAGE, _OUT_OF_MEMORY = 4096, 2
_one_at_a_time = threading.Lock()


class _Memory(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_int64) for name in ("space", "start", "bytes", "element_bytes", "host", "is_watched")),
    )


class _Report(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int) for name in ("fault", "site", "other_site")), ("message", ctypes.c_char * 500))


@cache
def _machine() -> ctypes.CDLL:
    """Compiled once for all kernels, which find its functions when they are loaded."""
    source = "\n".join([SCALAR_TYPES, runtime_source("simulator", "machine", "units", "memory", "transfers", "launch")])
    options = ("-O1", "-std=gnu++17", "-fno-exceptions", "-fno-semantic-interposition", "-U_FORTIFY_SOURCE")
    return loader.load(Program("simulator", host.target(), source, options), ctypes.RTLD_GLOBAL)


class Simulation:
    def __init__(self, request: Request, target: Target) -> None:
        traced, name = trace(request, target), request.function.__name__
        if traced.shared_bytes > target.shared_bytes:
            raise Unsupported(
                f"{name} can have {target.shared_bytes} bytes of shared memory, not {traced.shared_bytes}"
            )
        self.kernel, self._cluster = lower(traced, name), request.cluster
        emitter = SimulatorEmitter(traced, name)
        program = replace(emitter.program(), target=host.target())
        self._sites, self._barriers = emitter.sites, traced.barriers
        starts = dict(traced.shared)
        self._inner = [
            _inner_memory(array, origin(index) + starts.get(array, 0))
            for index, array in enumerate(emitter.arrays)
            if array.space != "global"
        ]
        _machine()
        self._library = loader.load(program)
        self._entry = self._library[program.entry]

    def launch(self, cubes: Dim3, scalars: bytes, tensors: Sequence[Any]) -> None:
        check_grid(cubes)
        kernel = self.kernel
        views = [kernel.host_view(use, array_of(each)) for use, each in zip(kernel.tensors, tensors, strict=True)]
        bounds = [byte_bounds(view) if view.size else (view.ctypes.data,) * 2 for view in views]
        written = [span for span, use in zip(bounds, kernel.tensors, strict=True) if use.is_written]
        memories, addresses = [], []
        for index, (use, view, (low, high)) in enumerate(zip(kernel.tensors, views, bounds, strict=True)):
            start = origin(index) + low % _PAGE
            can_race = any(low < end and begin < high for begin, end in written)
            memories.append(_Memory(f"`{use.name}`".encode(), 0, start, high - low, view.itemsize, low, can_race))
            addresses.append(start + view.ctypes.data - low)
        memories += self._inner
        maps = [_packed(each, at) for each, at in zip(tensors, addresses, strict=True) if type(each) is TensorMap]
        report, sizes = _Report(), (*cubes, *kernel.units, *self._cluster, len(memories), self._barriers)
        with _one_at_a_time, printing(self._library) if prints(self._library) else nullcontext():
            failed = _machine().cubejit_simulate(
                self._entry,
                kernel.arguments(scalars, addresses, tensors),
                (ctypes.c_char_p * len(maps))(*maps),
                struct.pack("11I", *sizes),
                (_Memory * len(memories))(*memories),
                ctypes.byref(report),
            )
        if failed == _OUT_OF_MEMORY:
            raise MemoryError(f"the simulator got no memory for the units of {kernel.name}")
        if failed:
            kind, places = _FAULTS[report.fault], describe(self._sites[report.site])
            if report.other_site:
                places += f"\nThe other is at\n{describe(self._sites[report.other_site])}"
            raise KernelFault(f"{kind} in {kernel.name}: {report.message.decode()}\n{places}", kind)


def _inner_memory(array: Array, start: int) -> _Memory:
    name = f"the {array.space} {array.type}{list(array.shape)}".encode()
    size = array.type.bytes
    return _Memory(name, _SPACES.index(array.space), start, array.size * size, size, 0, array.space == "shared")


def _packed(map: TensorMap, address: int) -> bytes:
    """The simulator's own tensor map, which the models in ops/tma.py read."""
    window = map.tiles.window
    lists = map.shape, map.byte_strides, map.tiling.box, *((0, *part, 0) for part in window or [(), ()]), map.steps
    words = [word for sizes in lists for word in [*reversed(sizes), *[0] * 5][:5]]
    return struct.pack("35q", address, map.ndim, map.tiling.swizzle, map.tiles.nan_fill, map.tiles.tf32, *words)
