"""A plan is what a family makes of a problem and a config: a callable that takes the inputs and fills the result.

Production has no compiler, only the binaries that a choice launched in the sweep. So whatever is comptime in a plan,
and which kernels it launches, may depend on nothing but the key, the config and the number of threads.
"""

import warnings
from collections.abc import Callable
from typing import Any

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubeops.parts.operands import as_array

Plan = Callable[..., None]
Reader = Callable[[Any], Array]


def reader(like: Any) -> Reader:
    """What gives a plan its array for each value like this one. On the host that is NumPy's, which launches fastest."""
    if arrays.gpu_of(like) is not None:
        return arrays.resolved if arrays.is_lazy(like) else _same
    if arrays.library(like) != "torch":
        return as_array
    return arrays.host_view if arrays.is_lazy(like) else arrays.host_viewer(like)


def result_maker(shape: tuple[int, ...], type: cj.Type, like: Any) -> tuple[Callable[[], Array], Reader]:
    """What allocates each result, with the library and device of `like`, and its reader."""
    empty = arrays.allocator(shape, type.name, as_array(like))
    is_host_tensor = arrays.library(like) == "torch" and like.is_cpu
    return empty, reader(empty()) if is_host_tensor else _same


def _same(array: Array) -> Array:
    return array


def declined(error: cj.MissingToolchain) -> cj.Unsupported:
    """Without a binary or a compiler, the call passes to the next variant, and in the end to `vendor`."""
    warnings.warn(f"cubeops lacks the binary for a call, and tries its next variant: {error}", stacklevel=1)
    return cj.Unsupported(str(error))
