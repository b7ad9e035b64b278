"""Turns a family's plan into a function of the call's arguments."""

from collections.abc import Callable
from typing import Any

from numpy import argsort, empty, ndarray

import cubejit as cj
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype
from cubeops.parts.operands import Operand, as_result, is_plain
from cubeops.parts.plans import Plan, declined, reader, result_maker
from cubeops.parts.tensors import leave_to_vendor_if_watched
from cubeops.reductions.operations import EXTREMES
from cubeops.reductions.problem import Problem, describe, place_in_memory


def planned(
    family: Callable[..., Plan],
    device: str,
    x: Array,
    op: str,
    axis: int,
    *,
    acc_dtype: Any = None,
    out_dtype: Any = None,
    **config: Any,
) -> Callable[..., Array]:
    problem, shape = describe(Operand.of(x), op, axis, acc_dtype, out_dtype)
    leave_to_vendor_if_watched(x)
    input = problem.reduction.input
    if input.is_storage and (op in EXTREMES or input not in (cj.e4m3, cj.e5m2)):
        raise cj.Unsupported(f"lanes past the end of a row hold the identity of {op}, which {input} may lack")
    hardware = cj.gpu_for(x) if device == "cuda" else cj.threads()
    if not is_plain(x) or device == "cuda":
        return _for_any_array(family(problem, hardware, **config), shape, problem.reduction.output, x)
    name, restore = problem.reduction.output.name, None
    if x.ndim and x.size:
        view, restore = _simplest_view(x, problem, axis % x.ndim, shape)
        simplest, shape = describe(Operand.of(view), op, 0, acc_dtype, out_dtype)
        problem = simplest._replace(reduction=problem.reduction, key=problem.key)  # and so the key's binaries
    plan, dtype = family(problem, hardware, **config), numpy_dtype(name)

    def run(x: ndarray, op: str, axis: int, acc_dtype: Any = None, out_dtype: Any = None) -> Array:
        try:  # a short row is over in a microsecond
            plan(x, out := empty(shape, dtype))
        except cj.MissingToolchain as error:
            raise declined(error) from None
        return restore(out) if restore else out if shape else out[()]

    return run


def _for_any_array(plan: Plan, shape: tuple[int, ...], type: cj.Type, like: Any) -> Callable[..., Array]:
    launch, read = plan.__call__, reader(like)  # type: ignore[operator]
    new_result, read_result = result_maker(shape, type, like)

    def run(x: Any, op: str, axis: int, acc_dtype: Any = None, out_dtype: Any = None) -> Array:
        out = new_result()
        try:
            launch(read(x), read_result(out))
        except cj.MissingToolchain as error:
            raise declined(error) from None
        return out if shape else as_result(out)

    return run


def _simplest_view(x: ndarray, problem: Problem, axis: int, shape: tuple) -> tuple[ndarray, Callable | None]:
    """A view that starts where `x` does and has the reduced axis first, and any step from its result to that of `x`.

    It has one element of each broadcast axis that counts for nothing. Its axes are in memory order, which saves
    transposing the result: NumPy too lays that out as the input lies, unless it holds indices.
    """
    counted = axis if problem.reduction.op in ("sum", "prod") else None
    view = x[tuple(slice(None if stride or at == counted else 1) for at, stride in enumerate(x.strides))]
    kept = [at for at in range(x.ndim) if at != axis]
    order = kept if problem.reduction.finds_index else sorted(kept, key=lambda at: place_in_memory(x.strides[at]))
    back, repeats = argsort(order).tolist(), any(view.shape[at] < x.shape[at] for at in kept)

    def restore(out: ndarray) -> ndarray:
        if not repeats:
            return out.transpose(back)
        whole = empty(shape, out.dtype)
        whole[...] = out.transpose(back)
        return whole

    return view.transpose(axis, *order), restore if repeats or order != kept else None
