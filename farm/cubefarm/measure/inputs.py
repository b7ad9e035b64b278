"""Makes the arguments of a call: seeded random arrays, then whatever the set's `inputs` does to them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from cubefarm.backends.arrays.memory import is_float, is_fp8, laid_out
from cubefarm.calls.spec import ArraySpec, Call, DTypeSpec, ScalarSpec, leaves
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import parameters_of
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import LONG_NAMES, dtype_name, numpy_dtype

_BLOCK, _POOL = 32_749, 1 << 17
_INTEGER_RANGE = 100
_LONG_AXIS, _LOUD = 100_000, 10


def make_arguments(
    tunables: Declaration, call: Call, on_gpu: bool, seed: int, is_probe: bool = False
) -> tuple[tuple, dict[str, Any]]:
    library = tunables.arrays or ("cupy" if on_gpu else "numpy")
    rng = np.random.default_rng(seed)
    made = call.map(lambda leaf: _made(leaf, library, on_gpu, rng))
    for array in filter(arrays.library, leaves((made.args, made.kwargs))) if is_probe else ():
        _stress_tail(array)
    if not tunables.inputs:
        return made.args, made.kwargs
    offered = keywords_for_inputs(tunables.inputs, made.kwargs, rng)
    args = tunables.inputs(*made.args, **offered)
    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    # A keyword that `inputs` takes is a hint, unless it is one of the tunables' parameters.
    parameters = list(parameters_of(next(iter(tunables.tunables.values())).function)[0])
    kwargs = {name: value for name, value in made.kwargs.items() if name not in offered or name in parameters}
    while len(made.args) < len(args) <= len(parameters) and parameters[len(args) - 1] in kwargs:
        kwargs[parameters[len(args) - 1]], args = args[-1], args[:-1]  # as the application passes it
    return args, {name: value for name, value in kwargs.items() if name not in parameters[: len(args)]}


def keywords_for_inputs(inputs: Callable, kwargs: dict[str, Any], rng: np.random.Generator | None) -> dict[str, Any]:
    named, takes_any = parameters_of(inputs)
    taken = {name: value for name, value in kwargs.items() if takes_any or name in named}
    return taken | {"rng": rng} if "rng" in named else taken


def _stress_tail(array: Array) -> None:
    """In a very long sum, a few dropped terms of the usual size would hide in the tolerance."""
    for axis, size in enumerate(array.shape):
        if size > _LONG_AXIS and is_float(dtype := dtype_name(array.dtype)) and not is_fp8(dtype):
            array[(slice(None),) * axis + (-1,)] += _LOUD


def _made(leaf: Any, library: str, on_gpu: bool, rng: np.random.Generator) -> Any:
    match leaf:
        case DTypeSpec(name):
            return _dtype(name, library)
        case ScalarSpec(dtype, value):
            return numpy_dtype(dtype).type(value)
        case ArraySpec():
            return _array(leaf, library, on_gpu, rng)
    return leaf


def _dtype(name: str, library: str) -> Any:
    return getattr(import_module("torch"), LONG_NAMES[name]) if library == "torch" else numpy_dtype(name)


def _array(spec: ArraySpec, library: str, on_gpu: bool, rng: np.random.Generator) -> Array:
    count, dtype = len(spec.extent()), _dtype(spec.dtype, library)
    if library == "cupy" and is_fp8(spec.dtype):  # CuPy cannot convert to it
        bits = _random(count, spec.dtype, np, rng).astype(dtype).view(np.uint8)
        return laid_out(import_module("cupy").asarray(bits).view(dtype), spec)
    drawn = _random(count, spec.dtype, import_module("cupy") if on_gpu and library != "numpy" else np, rng)
    if library != "torch":
        return laid_out(drawn.astype(dtype, copy=False), spec)
    torch = import_module("torch")
    return laid_out(
        torch.empty(count, dtype=dtype, device="cuda" if on_gpu else "cpu").copy_(torch.from_dlpack(drawn)), spec
    )


def _random(count: int, dtype: str, xp: Any, rng: np.random.Generator) -> Array:
    draws = rng if xp is np else xp.random.default_rng(int(rng.integers(2**63)))
    if dtype[0] == "c":
        return _random(2 * count, "f32" if dtype == "c64" else "f64", xp, rng).view(numpy_dtype(dtype))
    if not is_float(dtype):
        low, high = (0, 2) if dtype == "bool" else (-_INTEGER_RANGE * (dtype[0] == "i"), _INTEGER_RANGE)
        return draws.integers(0, high - low, count, dtype=np.int32) + low  # CuPy's own sum is unsigned
    precision = np.float64 if dtype == "f64" else np.float32
    if xp is not np or count <= 2 * _POOL:
        return draws.standard_normal(count, dtype=precision)
    # Ten times quicker than drawing them all. Each block has its own scale, so that values do not repeat.
    pool, values = rng.standard_normal(_POOL, precision), np.empty(count, precision)
    for start in range(0, count, _BLOCK):
        block, offset = values[start : start + _BLOCK], rng.integers(_POOL - _BLOCK)
        np.multiply(pool[offset : offset + len(block)], rng.uniform(0.95, 1.05) * (-1) ** (start // _BLOCK), out=block)
    return values
