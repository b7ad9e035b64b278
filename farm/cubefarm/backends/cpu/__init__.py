"""The CPU. A device is a group of pinned cores."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property

from cubefarm.backends.base import Backend, Clock
from cubefarm.backends.cpu.cores import usable_cores
from cubefarm.backends.device import Device
from cubefarm.errors import BadInput
from cubejit import binaries
from cubejit.arrays import Array
from cubejit.cpu import host

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class CpuBackend(Backend):
    """Cores of this machine, timed by the wall clock with warm caches."""

    kind = "cpu"
    runs_on_cores = True
    library = "numpy"
    ray_resource = "CPU"
    kept_bytes = 128 << 20
    _machine_cores: Sequence[int] = ()

    def is_present(self, threads: int = 1) -> bool:
        return threads <= usable_cores(threads)

    def devices(self, threads: int) -> list[Device]:
        if (cores := usable_cores(threads)) < threads:
            raise BadInput(f"--threads {threads} is more than the {cores} cores here")
        return [self.identify(threads=threads)] * (cores // threads)

    def identify(self, ordinal: int | None = None, threads: int | None = None) -> Device:
        return Device(self.kind, host.model(), host.target(), threads or host.available_threads())

    def part_names(self, cores: Sequence[int]) -> tuple[str, ...]:
        return tuple(f"core {core}" for core in cores)

    def display_name(self, cores: Sequence[int]) -> str:
        return f"{self.kind} {','.join(map(str, cores))}"

    def room(self, host_bytes: int) -> int:
        return host_bytes // 2  # the checks need as much again

    def compiler_version(self) -> str:
        return binaries.toolchain(cuda=False).version()

    def clock(self, arrays: Sequence[Array]) -> Clock:
        return self._clock

    @cached_property
    def _clock(self) -> Clock:
        from cubefarm.backends.cpu.clock import CpuClock

        return CpuClock()

    def start_timing_process(self, cores: Sequence[int], machine_cores: Sequence[int]) -> None:
        self._machine_cores = machine_cores
        # By default, whether freed memory is faulted in again depends on what ran before, and can double a time.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)

    def first_to_use_threads(self, runs: Sequence[Callable[[], object]]) -> int | None:
        from cubefarm.backends.cpu.thread_use import first_to_use_threads

        return first_to_use_threads(runs, self._machine_cores)


BACKEND = CpuBackend()
