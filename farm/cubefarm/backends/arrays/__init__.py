"""Array libraries. Each is a file here, NAME_arrays.py after its package, that defines LIBRARY."""

import os
import sys
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from cubefarm.backends.arrays.base import ArrayLibrary
from cubefarm.calls.spec import leaves
from cubefarm.errors import BadInput
from cubejit import MissingToolchain
from cubejit.arrays import Array

_SUFFIX = "_arrays.py"


@cache
def library_names() -> tuple[str, ...]:
    return tuple(sorted(name.removesuffix(_SUFFIX) for name in os.listdir(__path__[0]) if name.endswith(_SUFFIX)))


def require_known(name: object) -> None:
    if name not in library_names():
        raise BadInput(f"arrays must be one of {', '.join(library_names())}, not {name!r}")


@cache
def library_named(name: str) -> ArrayLibrary:
    """It imports the library."""
    require_known(name)
    try:
        return import_module(f"{__name__}.{name}_arrays").LIBRARY
    except ModuleNotFoundError as error:
        raise MissingToolchain(f"{error.name} was not found, and the call needs its arrays: install it") from None


def imported_libraries() -> list[ArrayLibrary]:
    return [library_named(name) for name in library_names() if sys.modules.get(name)]


@lru_cache(maxsize=1024)
def library_of_class(kind: type) -> ArrayLibrary | None:
    for package in {str(base.__module__).partition(".")[0] for base in kind.__mro__}.intersection(library_names()):
        if issubclass(kind, (library := library_named(package)).array_class):
            return library
    return None


def is_array(value: object) -> bool:
    return library_of_class(type(value)) is not None  # type: ignore[arg-type]


def library_for(array: Array) -> ArrayLibrary:
    library = library_of_class(type(array))  # type: ignore[arg-type]
    assert library
    return library


def arrays_in(tree: Any) -> list[Array]:
    return list(filter(is_array, leaves(tree)))
