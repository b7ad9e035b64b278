"""What the look-up remembers a tensor by."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from cubejit import arrays

_MOST_SIGNATURES, _MOST_OF_ONE_SHAPE = 1 << 14, 8
_TensorGuards: Any = torch._C._dynamo.guards.TensorGuards
# A look-up asks these at every call, so they are bound once.
_in_function_mode = torch._C._is_torch_function_mode_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_grad_enabled = torch.is_grad_enabled


def read(tensor: Any) -> tuple:
    try:
        if arrays.torch_is_tracing():  # its sizes may be symbols, which cannot be hashed
            return type(tensor), tensor.device, str(tensor.shape), str(tensor.stride()), tensor.dtype
        return (
            type(tensor),
            tensor.device,
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.requires_grad and _is_grad_enabled(),
            tensor.is_conj(),
            tensor.is_neg(),
            tensor.is_sparse,
            torch.is_autocast_enabled("cpu" if tensor.is_cpu else "cuda"),
        )
    except RuntimeError:  # a compressed or nested tensor has no strides
        return type(tensor), tensor.layout


def quick_reader() -> Callable[[Any], tuple]:
    """Gives one token for each result of `read`, in half the time once it has seen a like tensor.

    It stands on the guard by which torch.compile knows a tensor again. One call of that compares the class, type,
    device, sizes, strides, `requires_grad` and dispatch keys. Those keys hold the lazy bits, the layout, and this
    thread's autocast, torch.jit.trace and torch.func.
    """
    tokens: dict[tuple, tuple] = {}
    known: dict[tuple, list[tuple[Callable[[Any], bool], bool, tuple]]] = {}  # by shape

    def read_quickly(tensor: Any) -> tuple:
        if _dispatch_modes() or _in_function_mode() or forward_ad._current_level >= 0:  # a guard may not see these
            return token_of(read(tensor))
        try:
            alike = known.get(tensor.shape, ())
        except (RuntimeError, TypeError):  # it is nested, or its sizes are symbols
            return read(tensor)
        grad_mode = _is_grad_enabled()
        for check, its_grad_mode, token in alike:
            if its_grad_mode is grad_mode and check(tensor):
                return token
        return learn(tensor, grad_mode)

    def learn(tensor: Any, grad_mode: bool) -> tuple:
        token = token_of(read(tensor))
        if tensor.layout is torch.strided and not arrays.torch_is_tracing():
            sizes, strides = [list(tensor.shape)], [list(tensor.stride())]
            guard = _TensorGuards(tensor, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
            others = known.get(tensor.shape, [])[: _MOST_OF_ONE_SHAPE - 1]
            known[tensor.shape] = [(guard.check, grad_mode, token), *others]
        return token

    def token_of(signature: tuple) -> tuple:
        if len(tokens) >= _MOST_SIGNATURES:
            tokens.clear()
            known.clear()
        return tokens.setdefault(signature, (object(),))

    return read_quickly
