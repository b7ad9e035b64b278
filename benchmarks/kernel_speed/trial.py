"""One call of the benchmark: its inputs, the ways to run it, and what it asks of the hardware."""

from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from types import ModuleType

import numpy as np

import cubeops
from cubefarm.backends import backend_named
from cubefarm.calls.spec import Call
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubejit.arrays import Array

LARGE_BYTES = 128 << 20


class WrongResult(Exception):
    pass


def int8_product(torch: ModuleType, a: Array, b: Array) -> Array:
    """PyTorch's one routine with i32 sums takes two matrices."""
    if a.ndim == b.ndim == 2:
        return torch._int_mm(a, b)
    batches = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = torch.empty((*batches, a.shape[-2], b.shape[-1]), dtype=torch.int32)
    matrices = (x.expand(*batches, -1, -1).flatten(0, -3) for x in (a, b, out))
    for left, right, result in zip(*matrices, strict=True):
        torch._int_mm(left, right, out=result)
    return out


class Trial:
    def __init__(self, call: Call, on_gpu: bool) -> None:
        self.tunables = getattr(cubeops, call.op.removeprefix("cubeops."))
        self.is_matmul = self.tunables is cubeops.matmul
        backend = backend_named("cuda" if on_gpu else "cpu")
        self.args, self.kwargs = GeneratedInputs(self.tunables, backend).make(CaseId(call), seed=0)
        self.arrays = self.args if self.is_matmul else self.args[:1]
        self.ours = partial(self.tunables, *self.args, **self.kwargs)

    @cached_property
    def result(self) -> Array:
        return self.ours()

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in (self.result, *self.arrays))

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.args[0].shape[-1] * self.is_matmul

    def by_own_library(self) -> Callable:
        """NumPy's or CuPy's call."""
        first, second, *axis = self.args
        return partial(np.matmul, first, second) if self.is_matmul else partial(getattr(first, second), *axis)

    def in_f64(self) -> np.ndarray:
        """A matmul's answer, in the result's type."""
        first, second = (array.astype(np.float64) for array in self.arrays)
        product = first @ second
        return (product if self.result.dtype.kind in "fV" else product.astype(np.int64)).astype(self.result.dtype)

    def by_torch(self, tensors: list[Array]) -> Callable:
        torch = import_module("torch")
        if self.is_matmul and tensors[0].dtype is torch.int8:
            return partial(int8_product, torch, *tensors)
        name = "matmul" if self.is_matmul else {"min": "amin", "max": "amax"}.get(self.args[1], self.args[1])
        return partial(getattr(torch, name), *tensors, *self.args[2:])

    def check(self, got: np.ndarray, want: np.ndarray) -> None:
        tolerance = (2e-2 if self.args[0].itemsize == 2 else 1e-3) * (got.dtype.kind in "fV")
        got, want = got.astype(np.float64), want.astype(np.float64)
        if got.shape != want.shape or not np.allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max()):
            raise WrongResult

    def groups(self) -> list[str]:
        """The lines of the summary that it counts towards."""
        if not self.is_matmul:
            return ["reduce"] + [f"reduce of over {LARGE_BYTES >> 20} MiB"] * (self.bytes > LARGE_BYTES)
        first = self.args[0]
        has_few_rows = first.ndim > 1 and 2 <= first.shape[-2] <= 32
        is_cubed = all(array.shape == (4096, 4096) for array in self.arrays)
        return ["matmul"] + ["matmul of 2 to 32 rows"] * has_few_rows + ["matmul of 4096 cubed"] * is_cubed
