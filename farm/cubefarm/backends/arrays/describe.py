"""Turns real arguments into a call."""

from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from cubefarm.backends.arrays import arrays_in, is_array, library_for
from cubefarm.backends.arrays.base import Place
from cubefarm.calls.spec import LITERALS, Call, DTypeSpec, ObjectSpec, ScalarSpec, is_dtype
from cubejit.arrays import Array
from cubejit.dtypes import dtype_name

ON_HOST = ":cpu"  # after a library's name, for an array that it could have put on the call's device


def describe(op: str, args: tuple, kwargs: dict[str, Any]) -> Call:
    """Its library is always stated, and its keywords are sorted."""
    arrays: list[Array] = []
    specs = _spec((args, dict(sorted(kwargs.items()))), arrays)
    return Call(op, specs[0], specs[1], _library_of(arrays))


def strided_arrays(tree: Any) -> list[Array]:
    """Those that a call describes by a spec, in its order. The others are objects to it."""
    return [array for array in arrays_in(tree) if _has_spec(array)]


def place_of(arrays: list[Array]) -> Place:
    """A call runs on the device of its first array that is not on the host."""
    places = (library_for(array).place(array) for array in arrays)
    return next((place for place in places if place.ordinal is not None), Place())


def aliases_among(arrays: list[Array]) -> tuple[tuple[int, int], ...]:
    """The pairs of places that hold one array, or two views with the same elements in the same order."""
    places_of: dict[tuple, list[int]] = {}
    for place, array in enumerate(arrays):
        library = library_for(array)
        spec = library.spec(array).normalised()
        if spec.bytes:
            places_of.setdefault((library.address_reader(type(array))(array), spec), []).append(place)
    return tuple(sorted(pair for places in places_of.values() for pair in combinations(places, 2)))


def _has_spec(array: Array) -> bool:
    try:
        library_for(array).spec(array)
    except TypeError:
        return False
    return True


def _library_of(arrays: list[Array]) -> str | None:
    on_device = place_of(arrays).ordinal is not None
    names = []
    for array in arrays:
        library = library_for(array)
        name = library.name
        if type(array) not in library.plain_classes:
            name += f".{type(array).__name__}"
        if on_device and library.place(array).ordinal is None and name != "numpy":
            name += ON_HOST
        names.append(name)
    return "/".join(names[:1] if len(set(names)) == 1 else names) or None


def _spec(value: Any, arrays: list[Array]) -> Any:
    """`arrays` gets those that have a spec."""
    kind = type(value)
    if kind in LITERALS:
        return value
    if kind in (tuple, list):
        return kind([_spec(item, arrays) for item in value])
    if kind is dict:
        return {_spec(name, []): _spec(item, arrays) for name, item in value.items()}
    if kind is set and value:
        return {_spec(item, arrays) for item in value}
    with suppress(TypeError):  # a type or a layout that has no notation
        if is_array(value):
            spec = library_for(value).spec(value).normalised()
            arrays.append(value)
            return spec
        if is_dtype(value):
            return DTypeSpec(dtype_name(value))
        if isinstance(value, np.generic):
            return ScalarSpec(dtype_name(value.dtype), value.item())
    return ObjectSpec(kind.__qualname__)
