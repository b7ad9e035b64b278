"""The calls on PyTorch's tensors that a kernel cannot serve, since PyTorch does not see what a kernel does.

A call's signature tells these from plain calls, so a plan asks once.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array


def needs_gradient(*values: Any) -> bool:
    return any(tensor.requires_grad for tensor in _tensors(values)) and sys.modules["torch"].is_grad_enabled()


def is_intercepted(*values: Any) -> bool:
    """Whether a tracer, a transform or a subclass waits to see each operation on these tensors."""
    tensors = _tensors(values)
    if not tensors:
        return False
    torch = sys.modules["torch"]
    plain = torch.Tensor, torch.nn.Parameter
    return arrays.torch_is_tracing() or any(type(x) not in plain or x.layout is not torch.strided for x in tensors)


def leave_to_vendor_if_watched(*values: Any) -> None:
    if needs_gradient(*values) or is_intercepted(*values):
        raise cj.Unsupported("PyTorch must see this call, for a gradient, a tracer or a subclass")


def may_autocast(tensor: Array) -> bool:
    """Whether autocast may be on in a call with this signature, which names no device and is vague in a trace."""
    return is_intercepted(tensor) or any(map(sys.modules["torch"].is_autocast_enabled, ("cpu", "cuda")))


def without_autocast(array: Array) -> AbstractContextManager:
    """Autocast would narrow the operands of PyTorch's routines, and of no kernel."""
    if arrays.library(array) == "torch" and sys.modules["torch"].is_autocast_enabled(array.device.type):
        return sys.modules["torch"].autocast(array.device.type, enabled=False)
    return nullcontext()


def _tensors(values: tuple) -> list[Array]:
    return [value for value in values if arrays.library(value) == "torch"]
