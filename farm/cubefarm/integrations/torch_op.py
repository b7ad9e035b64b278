"""A set as a PyTorch custom op: a graph holds one opaque call, and the look-up happens each time that it runs."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any, get_args, get_origin

import numpy as np

from cubefarm.backends.arrays.signature import signature
from cubefarm.calls.spec import leaves, map_leaves
from cubefarm.runtime.first_call import MAX_DISPATCHES
from cubefarm.runtime.tunable_set import TunableSet
from cubejit.dtypes import LONG_NAMES, dtype_name, numpy_dtype

_UNTYPED = Parameter.empty, Any, np.ndarray


def torch_op(
    tunables: TunableSet, *, fake: Callable | None = None, mutates: Sequence[str] | None = None, name: str | None = None
) -> Any:
    """Registers the set as torch.ops.<its package>.<its name>, or as `name`, and returns the op.

    `fake` makes empty results for the set's arguments. `mutates` names the arguments that the set writes: by
    default, one called `out`. docs/pytorch.md says what is derived without them.
    """
    import torch

    if tunables.arrays not in (None, "torch"):
        raise ValueError(f'{tunables.name} has arrays="{tunables.arrays}", and an op would pass it tensors')
    declared = _signatures(tunables, fake)
    parameters = declared[0].parameters
    mutates = list(parameters.keys() & {"out"}) if mutates is None else mutates
    returned = _first_type((each.return_annotation for each in declared), None if mutates else torch.Tensor)
    if returned and not (fake or tunables.reference):
        raise ValueError(f"{tunables.name} has no reference to show the shape of its result: pass fake=")
    typed = [_typed(parameter, declared) for parameter in parameters.values()]
    positional = sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in parameters.values())
    moved = [parameter.name for parameter in typed[positional:] if parameter.kind is not parameter.KEYWORD_ONLY]

    def call(function: Callable, /, *args: Any, **kwargs: Any) -> Any:
        """Turn keyword-only tensors, which the op takes by position, back into keywords."""
        return function(*args[:positional], **dict(zip(moved, args[positional:], strict=False)), **kwargs)

    traced: list[bool] = []  # not empty once a graph has relied on shapes that were extrapolated
    confirmed: set[tuple] = set()

    def empty_results(*args: Any, **kwargs: Any) -> Any:
        traced[:] = [] if fake or tunables.arrays else [True]
        return call(partial(_empty_results, tunables, fake), *args, **kwargs)

    def confirm_shapes(result: Any, args: tuple, kwargs: dict[str, Any]) -> None:
        if (seen := signature((args, kwargs))) not in confirmed:
            shapes = [[tuple(leaf.shape) for leaf in leaves(each)] for each in (result, empty_results(*args, **kwargs))]
            if shapes[0] != shapes[1]:
                raise RuntimeError(f"{tunables.name} gave {shapes[0]}, and tiny calls suggest {shapes[1]}: pass fake=")
            if len(confirmed) >= MAX_DISPATCHES:
                confirmed.clear()
            confirmed.add(seen)

    def run(*args: Any, **kwargs: Any) -> Any:
        result = call(tunables, *args, **kwargs)
        if traced:
            confirm_shapes(result, args, kwargs)
        if returned:
            return map_leaves(partial(_dense_and_new, args), result)
        if result is not None and not {*map(id, leaves(result))} <= {*map(id, leaves(args))}:
            raise TypeError(f"{tunables.name} returns more than the arguments that it writes: annotate its result")
        return None

    vars(run)["__signature__"] = Signature(sorted(typed, key=lambda p: p.kind), return_annotation=returned)
    namespace, own_name = (re.sub(r"\W", "_", part) for part in (tunables.module.partition(".")[0], tunables.name))
    op = torch.library.custom_op(name or f"{namespace.strip('_')}::{own_name}", run, mutates_args=mutates)
    if returned:
        op.register_fake(empty_results)
    return op


def _signatures(tunables: TunableSet, fake: Callable | None) -> list[Signature]:
    """Of the functions that take the set's arguments, without their configs. The first names the op's parameters."""
    functions = [
        (tunables.reference, {}, True),
        *((tunable.function, tunable.default, not tunable.plans) for tunable in tunables.tunables.values()),
        (tunables.key, {}, False),
        (fake, {}, True),
    ]
    found = []
    for function, config, gives_result in functions:
        if inspect.isfunction(function):
            full = inspect.signature(function, eval_str=True)
            own = [p for p in full.parameters.values() if p.name not in config and p.kind is not p.VAR_KEYWORD]
            if all(parameter.kind is not parameter.VAR_POSITIONAL for parameter in own):
                returned = full.return_annotation if gives_result else Signature.empty
                found.append(Signature(own, return_annotation=returned))
    if not found:
        raise ValueError(f"no function of {tunables.name} names its parameters: pass a fake= that does")
    return found


def _typed(parameter: Parameter, declared: list[Signature]) -> Parameter:
    import torch

    default, name = parameter.default, parameter.name
    if default is not None and default is not parameter.empty:
        guess: Any = type(default)
    else:
        guess = torch.dtype if name.endswith("dtype") else torch.Tensor
    kind = _first_type((each.parameters[name].annotation for each in declared if name in each.parameters), guess)
    kind = kind | None if default is None else kind
    # PyTorch allows no positional-only parameters, and no keyword-only tensors.
    stays_keyword = parameter.kind is parameter.KEYWORD_ONLY and torch.Tensor not in (kind, *get_args(kind))
    return parameter.replace(annotation=kind, kind=parameter.kind if stays_keyword else parameter.POSITIONAL_OR_KEYWORD)


def _first_type(annotations: Iterable, otherwise: Any) -> Any:
    return next((each for each in annotations if (get_origin(each) or each) not in _UNTYPED), otherwise)


def _dense_and_new(args: tuple, result: Any) -> Any:
    """A graph is compiled for one layout, whichever variant runs, and assumes that results share no memory."""
    import torch

    if not isinstance(result, torch.Tensor):
        return result
    if any(isinstance(arg, torch.Tensor) and arg.untyped_storage() is result.untyped_storage() for arg in leaves(args)):
        return result.clone(memory_format=torch.contiguous_format)
    return result.contiguous()


def _empty_results(tunables: TunableSet, fake: Callable | None, /, *args: Any, **kwargs: Any) -> Any:
    import torch

    function: Any = fake or tunables.reference
    try:
        results = function(*args, **kwargs) if fake or tunables.arrays else _extrapolated(function, args, kwargs)
    except Exception as error:
        if fake:
            raise
        raise RuntimeError(
            f"the reference of {tunables.name} gives no shape without data: pass fake=. {error}"
        ) from error
    return map_leaves(lambda leaf: leaf.new_empty(leaf.shape) if isinstance(leaf, torch.Tensor) else leaf, results)


def _extrapolated(reference: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Runs a NumPy reference on two tiny calls, to see which sizes of the arguments its results take."""
    import torch
    from torch.fx.experimental import symbolic_shapes

    # PyTorch 2.11 has only the second.
    optimization_hint = getattr(symbolic_shapes, "optimization_hint", None) or vars(symbolic_shapes)["size_hint"]

    tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    alike: dict[int, list] = {}  # sizes by their present value, which is read without binding the graph to it
    for size in (size for tensor in tensors for size in tensor.shape):
        alike.setdefault(optimization_hint(size), []).append(size)
    # One call's sizes rise and the other's fall, so that a sum or the least of two sizes passes for no third.
    stand_ins = {n: (n, n) if n < 2 else (2 + place, 2 * len(alike) + 1 - place) for place, n in enumerate(alike)}
    sizes_of = {stand_ins[n]: sizes for n, sizes in alike.items()}

    def tiny(call: int, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return np.zeros([stand_ins[optimization_hint(n)][call] for n in leaf.shape], tiny(call, leaf.dtype))
        if isinstance(leaf, torch.dtype):
            return numpy_dtype(dtype_name(leaf))
        return int(leaf) if isinstance(leaf, torch.SymInt) else leaf

    def real_size(*seen: int) -> Any:
        # Where several sizes have this value, comparing them makes the graph depend on their staying equal.
        if seen not in sizes_of or not all(size == sizes_of[seen][0] for size in sizes_of[seen]):
            raise ValueError("A size of its result is no size of its arguments.")
        return sizes_of[seen][0]

    def real(first: Any) -> Any:
        dtype = getattr(torch, LONG_NAMES[dtype_name(first.dtype)])
        return tensors[0].new_empty(list(map(real_size, first.shape, next(seconds).shape)), dtype=dtype)

    with np.errstate(all="ignore"):
        calls = [map_leaves(partial(tiny, call), (args, kwargs)) for call in range(2)]
        firsts, others = (reference(*tiny_args, **tiny_kwargs) for tiny_args, tiny_kwargs in calls)
    seconds = iter(leaves(others))
    return map_leaves(real, firsts)
