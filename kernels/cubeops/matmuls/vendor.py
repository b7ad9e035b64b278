"""The product that the arrays' own library gives. On a GPU that is cuBLAS's, and the rest is left to our kernels."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import LONG_NAMES
from cubeops.matmuls import gradient
from cubeops.matmuls.cuda import cublas
from cubeops.matmuls.options import Setting, describe_call
from cubeops.matmuls.problem import Problem
from cubeops.matmuls.reference import reference
from cubeops.parts import tensors
from cubeops.parts.operands import is_plain

Routine = Callable[..., Array]  # of the call's arguments


def plan(matmul: Routine, /, a: Array, b: Array, **options: Any) -> Routine:
    """`matmul` is the set, which a call that needs a gradient goes back to."""
    problem, _, setting = describe_call(a, b, **options)
    library, given = arrays.library(a), (a, b, *options.values())
    if library == "cupy":
        if any(setting.scales.kinds):
            raise cf.Unsupported("CuPy has no scaled product")
        return _of_cupy
    if library != "torch":
        has_blas = problem.types in ((cj.f32,) * 3, (cj.f64,) * 3) and not any(setting.scales.kinds)
        return _of_numpy if has_blas and is_plain(a) and is_plain(b) else reference
    if tensors.is_intercepted(*given):  # these two use only operations that every transform knows
        routine = _of_torch if _suits_operator(problem, setting, a) else reference
    elif tensors.needs_gradient(*given):
        return partial(gradient.product, matmul, problem.types[2])
    else:
        routine = _torch_routine(problem, setting, a, b)
    return partial(_without_autocast, routine) if tensors.may_autocast(a) else routine


# These name the options that they ignore, since **options would build a dict at each call.
def _of_numpy(
    a: Array, b: Array, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: Any = 0
) -> Any:
    return a @ b


def _of_torch(
    a: Array, b: Array, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: Any = 0
) -> Any:
    return a.matmul(b).contiguous()


def _of_cupy(a: Array, b: Array, out_dtype: Any = None, scale_a: Any = None, scale_b: Any = None, tf32: Any = 0) -> Any:
    try:
        try:
            return cublas.product(a, b, out_dtype, tf32)
        except cf.Unsupported:
            if tf32 or not {a.dtype.char, b.dtype.char} & set("fd"):  # our tensor-core kernels beat a widened copy
                raise
        return reference(a, b, out_dtype=out_dtype)
    except NotImplementedError as error:  # CuPy refuses cuBLAS while a graph is captured
        raise cf.Unsupported(str(error)) from None


def _suits_operator(problem: Problem, setting: Setting, a: Array) -> bool:
    """Whether PyTorch's `@` gives this result."""
    left, right, result = problem.types
    if any(setting.scales.kinds) or not left is right is result:
        return False
    return left.is_float or (a.is_cpu and (left.kind == "i" or left is cj.u8))


def _torch_routine(problem: Problem, setting: Setting, a: Array, b: Array) -> Routine:
    torch, (left, right, result), kinds = sys.modules["torch"], problem.types, setting.scales.kinds
    dtype = getattr(torch, LONG_NAMES[result.name])
    if setting.tf32 and a.is_cuda and torch.backends.cuda.matmul.fp32_precision != "tf32":
        raise cf.Unsupported("PyTorch's own setting does not allow tf32")
    if _suits_operator(problem, setting, a):
        return _of_torch
    if a.ndim == b.ndim == 2:
        if problem.types == (cj.i8, cj.i8, cj.i32) and (a.is_cuda or _suits_int_mm(a, b)):
            return _refusing(lambda a, b, options: torch._int_mm(a, b))
        if a.is_cuda and left.is_storage and kinds == ("array", "array"):
            return _refusing(
                lambda a, b, options: torch._scaled_mm(a, b, options["scale_a"], options["scale_b"], out_dtype=dtype)
            )
        if a.is_cuda and not any(kinds) and left is right and left.is_half:
            return _refusing(lambda a, b, options: torch.mm(a, b, out_dtype=dtype))
    if a.is_cuda:
        raise cf.Unsupported("PyTorch does not multiply these types with these options")
    return reference


def _suits_int_mm(a: Array, b: Array) -> bool:
    """On a CPU it hands the strides to oneDNN, so it gets only those of a dense matrix or of its transpose."""
    return all(x.stride() in ((x.shape[1], 1), (1, x.shape[0])) and x.shape[1] > 1 for x in (a, b))


def _refusing(function: Callable[[Array, Array, dict[str, Any]], Array]) -> Routine:
    """PyTorch's special routines raise for the sizes and layouts that they do not take."""

    def run(a: Array, b: Array, **options: Any) -> Array:
        try:
            return function(a, b, options)
        except (RuntimeError, ValueError) as error:
            raise cf.Unsupported(str(error)) from None

    return run


def _without_autocast(routine: Routine, /, a: Array, b: Array, **options: Any) -> Array:
    with tensors.without_autocast(a):
        return routine(a, b, **options)
