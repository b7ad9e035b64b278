"""NVIDIA GPUs."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, cached_property

from cubefarm.backends.arrays import imported_libraries, library_for
from cubefarm.backends.arrays.base import GpuLibrary
from cubefarm.backends.base import Backend, Clock
from cubefarm.backends.cuda import visible
from cubefarm.backends.device import Device
from cubejit import arrays, binaries
from cubejit.arrays import Array
from cubejit.cuda import driver

_EXCLUSIVE_PROCESS = 3  # a compute mode


class CudaBackend(Backend):
    """A GPU, timed by the events of the call's array library, with a cold L2."""

    kind = "cuda"
    runs_on_cores = False
    library = "cupy"
    ray_resource = "GPU"
    kept_bytes = 4 << 30
    least_probed_alignment = 16  # a misaligned access ends the context, and a new one takes a second

    def is_present(self, threads: int = 1) -> bool:
        return visible.any_gpu()

    def devices(self, threads: int) -> list[Device]:
        return [self.identify(ordinal) for ordinal in range(visible.count())]

    def identify(self, ordinal: int | None = None, threads: int | None = None) -> Device:
        gpu = driver.current_gpu() if ordinal is None else ordinal
        return Device(self.kind, driver.model(gpu), driver.target(gpu))

    def part_names(self, cores: Sequence[int]) -> tuple[str, ...]:
        return (visible.own_uuid(),)

    def display_name(self, cores: Sequence[int]) -> str:
        return f"gpu {visible.own_name()}"

    def ray_environment(self) -> dict[str, str]:
        return visible.environment()

    def use_only(self, name: str) -> None:
        visible.use_only(name)

    def admits_one_process(self) -> bool:
        return driver.attribute(driver.current_gpu(), "COMPUTE_MODE") == _EXCLUSIVE_PROCESS

    def release_memory(self) -> None:
        _gpu_clock.cache_clear()
        for library in _gpu_libraries():
            library.release_memory()

    def room(self, host_bytes: int) -> int:
        api = driver.api()
        handles = (driver.check(api.cuDeviceGet(gpu)) for gpu in range(visible.count()))
        return max(driver.check(api.cuDeviceTotalMem(handle)) for handle in handles)

    def compiler_version(self) -> str:
        return binaries.toolchain(cuda=True).version()

    def clock(self, arrays: Sequence[Array]) -> Clock:
        """With no array on the GPU, the work may all be the host's, which events would not see."""
        for array in arrays:
            library = library_for(array)
            if isinstance(library, GpuLibrary) and (gpu := library.place(array).ordinal) is not None:
                return _gpu_clock(library, gpu)
        return self._host_clock

    @cached_property
    def _host_clock(self) -> Clock:
        from cubefarm.backends.cpu.clock import HostClock

        return HostClock(self.synchronize)

    def synchronize(self) -> None:
        for library in _gpu_libraries():
            library.synchronize()

    def is_out_of_memory(self, error: BaseException) -> bool:
        """PyTorch has a class for it, and the driver's errors give their code's name."""
        by_name = type(error).__name__ == "OutOfMemoryError" or "CUDA_ERROR_OUT_OF_MEMORY" in str(error)
        return by_name or super().is_out_of_memory(error)

    def working_on(self, array: Array | None) -> AbstractContextManager:
        if array is None or (gpu := library_for(array).place(array).ordinal) is None:
            return nullcontext()
        return _working_on(gpu, arrays.current_stream(array))

    def is_capturing(self, array: Array) -> bool:
        """An error says so too: the default stream gives one while another is captured."""
        return any(driver.api().cuStreamIsCapturing(arrays.current_stream(array)))


@contextmanager
def _working_on(gpu: int, stream: int) -> Iterator[None]:
    with ExitStack() as stack:
        for library in _gpu_libraries():
            stack.enter_context(library.working_on(gpu, stream))
        yield


def _gpu_libraries() -> list[GpuLibrary]:
    return [library for library in imported_libraries() if isinstance(library, GpuLibrary)]


@cache
def _gpu_clock(library: GpuLibrary, gpu: int) -> Clock:
    from cubefarm.backends.cuda.clock import GpuClock

    return GpuClock(library, gpu)


BACKEND = CudaBackend()
