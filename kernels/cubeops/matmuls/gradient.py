"""matmul on tensors that need a gradient. Both passes call the set again, so both run its tuned choices."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import cubejit as cj
from cubejit.arrays import Array, converted
from cubeops.matmuls.reference import scaled


def product(
    matmul: Callable[..., Array],
    result: cj.Type,
    /,
    a: Array,
    b: Array,
    *,
    scale_a: Any = None,
    scale_b: Any = None,
    **options: Any,
) -> Array:
    if scale_a is None and scale_b is None:
        return _function().apply(matmul, options, a, b)
    sums = matmul(a, b, **options | {"out_dtype": "f32"})
    return converted(scaled(sums, scale_a, scale_b, has_columns=b.ndim > 1), result.name)


@cache
def _function() -> Any:
    """The class is made on first use, since cubeops does not import PyTorch."""

    class Matmul(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, matmul: Callable[..., Array], options: dict[str, Any], a: Array, b: Array) -> Array:
            context.save_for_backward(a, b)
            context.matmul = matmul
            context.options = {"tf32": True} if options.get("tf32") else {}
            return matmul(a.detach(), b.detach(), **options)

        @staticmethod
        def backward(context: Any, gradient: Array) -> tuple:
            def matmul(a: Array, b: Array) -> Array:
                return context.matmul(a, b, **context.options)

            return None, None, *_gradients(matmul, gradient, *context.saved_tensors, *context.needs_input_grad[2:])

    return Matmul


def _gradients(
    matmul: Callable[[Array, Array], Array], gradient: Array, a: Array, b: Array, for_a: bool, for_b: bool
) -> tuple[Array | None, Array | None]:
    left, right, gradient = a, b, gradient.contiguous()  # that of a sum is broadcast, which kernels read slowly
    if b.ndim == 1:
        right, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.ndim == 1:
        left, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    if right.ndim == 2:  # batches that share b are more rows, which spares a gradient of b for each
        left, gradient = left.flatten(0, -2), gradient.flatten(0, -2)
    of_a = matmul(gradient, right.mT).sum_to_size(left.shape).reshape(a.shape) if for_a else None
    of_b = matmul(left.mT, gradient).sum_to_size(right.shape).reshape(b.shape) if for_b else None
    return of_a, of_b
