"""Lets variants that were written for a GPU's arrays run their host code on a machine that has no GPU."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from cubejit import MissingToolchain

# The array libraries whose arrays are only ever on a GPU, and what stands in for each.
HOST_LIBRARIES = {"cupy": "numpy"}


class _NumpyAsCupy(ModuleType):
    """Has NumPy's names. Any other, such as `RawKernel`, may be used while a module is imported, and not in a run."""

    is_running = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(np, name) if hasattr(np, name) else _GpuOnly(f"{self.__name__}.{name}")

    def asnumpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def get_array_module(self, *arrays: Any) -> ModuleType:
        return self


class _GpuOnly:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_GpuOnly":
        if name.startswith("__"):
            raise AttributeError(name)
        return _GpuOnly(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> "_GpuOnly":
        if _cupy.is_running:
            raise MissingToolchain(f"{self._name} needs a GPU")
        return self


_cupy = _NumpyAsCupy("cupy")


def replace_cupy() -> None:
    """For the rest of this process, `import cupy` gives NumPy's arrays, whether or not CuPy is installed."""
    _cupy.__spec__ = ModuleSpec("cupy", None)
    sys.modules["cupy"] = _cupy


@contextmanager
def running_on_host() -> Iterator[None]:
    """Around one run of a variant."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(_tensors_on_host(torch))
        _cupy.is_running = True
        stack.callback(setattr, _cupy, "is_running", False)
        yield


def _tensors_on_host(torch: Any) -> Any:
    def is_gpu(value: Any) -> bool:
        return isinstance(value, (str, torch.device)) and str(value).startswith("cuda")

    class OnHost(torch.overrides.TorchFunctionMode):
        """Makes on the host each tensor that is asked for on a GPU, and says that it is on one."""

        def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
            if function is torch.Tensor.cuda:
                return args[0]
            if function == torch.Tensor.is_cuda.__get__:
                return True
            if function is torch.Tensor.to:
                args = tuple("cpu" if is_gpu(value) else value for value in args)
            if kwargs and is_gpu(kwargs.get("device")):
                kwargs = kwargs | {"device": "cpu"}
            return function(*args, **kwargs or {})

    return OnHost()
