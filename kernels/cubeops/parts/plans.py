"""A plan is what a family makes of a problem and a config: a callable that takes the inputs and fills the result.

Production has no compiler, only the binaries that a choice launched in the sweep. So whatever is comptime in a plan,
and which kernels it launches, may depend on nothing but the key, the config and the number of threads.
"""

import warnings
from collections.abc import Callable
from typing import Any

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array, host_view
from cubeops.parts.operands import as_array, as_result

Plan = Callable[..., None]


def for_any_arrays(plan: Plan, shape: tuple[int, ...], dtype: str, like: Array) -> Callable[..., Array]:
    """A function that returns the result, of inputs from the library and device of `like`."""
    empty, on_gpu = arrays.allocator(shape, dtype, like), arrays.gpu_of(like) is not None

    def run(*inputs: Any) -> Array:
        out = empty()
        try:
            if on_gpu:
                plan(*map(as_array, inputs), out)
                return out
            plan(*map(host_view, map(as_array, inputs)), host_view(out))  # plain NumPy arrays launch fastest
        except cj.MissingToolchain as error:
            raise declined(error) from None
        return out if shape else as_result(out)

    return run


def declined(error: cj.MissingToolchain) -> cj.Unsupported:
    """Without a binary or a compiler, the call passes to the next variant, and in the end to `vendor`."""
    warnings.warn(f"cubeops lacks the binary for a call, and tries its next variant: {error}", stacklevel=1)
    return cj.Unsupported(str(error))
