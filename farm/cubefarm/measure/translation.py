"""A recorded call is swept on its own library's arrays, but the set's helpers may have been written for another's."""

from collections.abc import Callable
from typing import Any

from cubefarm.backends.arrays import is_array, library_for, library_named
from cubefarm.backends.arrays.describe import strided_arrays
from cubefarm.backends.base import Backend
from cubefarm.calls.spec import Arguments, is_dtype, map_leaves
from cubefarm.declare.declaration import Declaration
from cubejit.arrays import Array
from cubejit.dtypes import dtype_name


def lenient(function: Callable, op: Declaration, backend: Backend) -> Callable:
    """A set's `inputs` or `compare` that fails on a recorded call's arrays gets views in the set's usual library."""

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (AttributeError, TypeError, ValueError, RuntimeError):
            if not (translated := on_usual_arrays(function, op, backend, (args, kwargs))):
                raise
        return translated(*args, **kwargs)

    return run


def on_usual_arrays(function: Callable, op: Declaration, backend: Backend, arguments: Arguments) -> Callable | None:
    """The function behind views in the library that it was written for. None if the arguments are that library's."""
    name = op.arrays or backend.library
    foreign = next(
        (library for array in strided_arrays(arguments) if (library := library_for(array)).name != name), None
    )
    if not foreign:
        return None

    def run(*args: Any, **kwargs: Any) -> Any:
        usual = library_named(name)
        originals: dict[int, Array] = {}

        def there(leaf: Any) -> Any:
            if is_array(leaf) and library_for(leaf) is not usual:
                originals[id(view := usual.adopt(leaf))] = leaf
                return view
            return usual.dtype(dtype_name(leaf)) if is_dtype(leaf) else leaf

        def back(leaf: Any) -> Any:
            if id(leaf) in originals:
                return originals[id(leaf)]
            return foreign.adopt(leaf) if is_array(leaf) and library_for(leaf) is usual else leaf

        args, kwargs = map_leaves(there, (args, kwargs))
        return map_leaves(back, function(*args, **kwargs))

    return run
