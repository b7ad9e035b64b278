"""A real call, as the cache names it."""

from typing import Any, NamedTuple

from cubefarm.backends.device import Device, this_cpu, this_gpu
from cubefarm.calls.spec import describe, leaves
from cubejit import arrays
from cubejit.cpu import host
from cubejit.cuda import driver


class LiveCall(NamedTuple):
    shapes: list[tuple[int, ...]]
    gpu: int | None
    stream: int | None
    arguments: str | None
    unnameable: str | None  # why there are no arguments

    @classmethod
    def of(cls, args: tuple, kwargs: dict[str, Any]) -> "LiveCall":
        found = list(filter(arrays.library, leaves((args, kwargs))))
        on_gpu = next((leaf for leaf in found if arrays.gpu_of(leaf) is not None), None)
        gpu, stream = (None, None) if on_gpu is None else (arrays.gpu_of(on_gpu), arrays.current_stream(on_gpu))
        shapes = [tuple(array.shape) for array in found]
        try:
            return cls(shapes, gpu, stream, describe(args, kwargs), None)
        except TypeError as error:
            return cls(shapes, gpu, stream, None, str(error))

    @property
    def kind(self) -> str:
        return "cpu" if self.gpu is None else "cuda"

    def device(self) -> Device:
        return this_cpu(host.available_threads()) if self.gpu is None else this_gpu(self.gpu)

    def is_being_captured(self) -> bool:
        """Into a CUDA graph. An error says so too: the default stream gives one while another is captured."""
        return self.stream is not None and any(driver.api().cuStreamIsCapturing(self.stream))
