"""Makes a PyTorch that has no CUDA say that its tensors are on the pretend GPU.

Its operations run at once on the CPU. So this shows which of PyTorch's functions the GPU's code path calls, and that
it reads no tensor without `.cpu()`. Events and streams are those of the pretend GPU.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from pretend import driver, gpu, runtime

_current = [0]  # a stack of streams


class HostTensor(torch.Tensor):
    """What `.cpu()` gives, and all that comes of it."""


class Event:
    def __init__(self, enable_timing):
        self._handle = [0]
        runtime.cudaEventCreate(self._handle)

    def record(self):
        runtime.cudaEventRecord(self._handle[0], _current[-1])

    def synchronize(self):
        runtime.cudaEventSynchronize(self._handle[0])

    def elapsed_time(self, stop):
        runtime.cudaEventElapsedTime(milliseconds := [0], self._handle[0], stop._handle[0])
        return milliseconds[0]


@contextmanager
def using_stream(stream):
    _current.append(stream.cuda_stream)
    try:
        yield
    finally:
        _current.pop()


def stream_with(handle, device=0):
    return SimpleNamespace(cuda_stream=handle)


def install(monkeypatch):
    empty, generator, to_numpy, rng_state = torch.empty, torch.Generator, torch.Tensor.numpy, torch.get_rng_state

    def is_on_host(tensor):
        return isinstance(tensor, HostTensor)

    def numpy(tensor, **options):
        if not is_on_host(tensor):
            raise TypeError("a tensor on the GPU was read without .cpu()")
        return to_numpy(tensor, **options)

    def host_rng_state():
        return rng_state().as_subclass(HostTensor)

    replacements = {
        torch: {
            "empty": lambda *shape, device=None, **options: empty(*shape, **options),
            "Generator": lambda device: generator(),
            "get_rng_state": host_rng_state,
        },
        torch.Tensor: {
            "is_cpu": property(is_on_host),
            "is_cuda": property(lambda tensor: not is_on_host(tensor)),
            "get_device": lambda tensor: -1 if is_on_host(tensor) else 0,
            "cpu": lambda tensor: tensor.clone().as_subclass(HostTensor),
            "numpy": numpy,
        },
        torch._C: {"_cuda_getCurrentRawStream": lambda device: _current[-1]},
        torch.cuda: {
            "is_initialized": lambda: True,
            "empty_cache": lambda: None,
            "synchronize": gpu.synchronize,
            "device": nullcontext,
            "stream": using_stream,
            "current_stream": lambda device: stream_with(_current[-1]),
            "default_stream": lambda device: stream_with(0),
            "ExternalStream": stream_with,
            "Event": Event,
            "get_device_properties": lambda device: SimpleNamespace(L2_cache_size=gpu.L2_BYTES),
            "get_rng_state": host_rng_state,
            "set_rng_state": torch.set_rng_state,
        },
    }
    for owner, attributes in replacements.items():
        for name, value in attributes.items():
            monkeypatch.setattr(owner, name, value, raising=False)
    driver.make_current(0)
    torch.set_num_threads(1)  # its other threads would only spin
