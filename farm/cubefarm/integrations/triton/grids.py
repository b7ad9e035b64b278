"""A launch's grid, in a form that outlives the program. Most grids are functions that close over its locals."""

import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from cubefarm.backends.arrays.buffers import is_plain
from cubefarm.calls.keys import stable_text
from cubefarm.compilers.triton_kernels import layers, reduce_kernel
from cubefarm.integrations.triton.autotuners import named
from cubefarm.util.pickling import pickled, unpickled
from cubejit import Unsupported

_MAX_FUNCTION_BYTES, _MAX_FUNCTION_TENSORS = 64 << 10, 16  # a larger one has caught the model in its closure


class RecordedGrid(NamedTuple):
    """The grid of each config that the recording knew, and if possible the function, for those that it did not."""

    by_config: dict[str, tuple[int, ...]]
    function: bytes | None
    tensors: list[tuple[tuple[int, ...], Any]]  # the shape and type of each that the function closes over

    @classmethod
    def of(cls, tuner: Autotuner, configs: list, args: tuple, kwargs: dict[str, Any]) -> "RecordedGrid":
        grid, by_config = kwargs["grid"], {}
        for config in configs:
            with suppress(Exception):  # the sweep will meet the same error, and blame this config alone
                sizes = grid(_as_the_kernel_sees(tuner, config, args, kwargs)) if callable(grid) else grid
                by_config[stable_text(config.all_kwargs())] = tuple(map(int, sizes))
        with suppress(pickle.PicklingError):
            function, tensors = pickled(grid, reduce_kernel, set_aside=is_plain)
            if len(function) <= _MAX_FUNCTION_BYTES and len(tensors) <= _MAX_FUNCTION_TENSORS:
                return cls(by_config, function, [(tuple(tensor.shape), tensor.dtype) for tensor in tensors])
        return cls(by_config, None, [])

    def of_config(self, config: triton.Config) -> tuple[int, ...] | Callable:
        if (sizes := self.by_config.get(stable_text(config.all_kwargs()))) is not None:
            return sizes
        if self.function is None:
            raise Unsupported("the recording has no grid for this config: record again")
        import torch

        return unpickled(self.function, [torch.empty(shape, dtype=kind, device="meta") for shape, kind in self.tensors])


def _as_the_kernel_sees(tuner: Autotuner, config: triton.Config, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments with the config's, those of the heuristics under the autotuner, and the defaults."""
    arguments = named(tuner, args, kwargs) | config.all_kwargs()
    *wrappers, function = layers(tuner)
    for layer in wrappers:
        if isinstance(layer, Heuristics):
            for name, heuristic in layer.values.items():
                arguments[name] = heuristic(arguments)
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty} | arguments
