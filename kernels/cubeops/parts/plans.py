"""A plan is what a family makes of a problem and a config: a callable that takes the inputs and fills the result.

Production has no compiler, only the binaries that a choice launched in the sweep. So whatever is comptime in a plan,
and which kernels it launches, may depend on nothing but the key, the config and the number of threads.
"""

import warnings
from collections.abc import Callable

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array

Plan = Callable[..., None]
Family = Callable[..., Plan]

MAX_PLANS = 4096  # of one operation


def launch_or_decline(plan: Plan, *tensors: Array) -> None:
    """Without a binary or a compiler, the call passes to the next variant, and in the end to `vendor`."""
    if all(arrays.gpu_of(tensor) is None for tensor in tensors):  # plain NumPy arrays launch fastest
        tensors = tuple(map(arrays.host_view, tensors))
    try:
        plan(*tensors)
    except cj.MissingToolchain as error:
        warnings.warn(f"cubeops lacks the binary for a call, and tries its next variant: {error}", stacklevel=1)
        raise cj.Unsupported(str(error)) from None
