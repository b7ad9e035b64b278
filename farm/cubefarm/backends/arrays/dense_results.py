"""A caller may count on a result being contiguous, as `tensor.view(-1)` does, so a choice's is made so."""

from collections.abc import Callable
from typing import Any

from cubefarm.backends.arrays import is_array, library_for
from cubefarm.calls.spec import leaves, map_leaves


def is_dense(result: Any) -> bool:
    """Whether each of its arrays is, in row-major order."""
    return all(library_for(leaf).is_dense(leaf) for leaf in leaves(result) if is_array(leaf))


def made_dense(result: Any) -> Any:
    return map_leaves(lambda leaf: leaf if is_dense(leaf) else library_for(leaf).dense_copy(leaf), result)


def with_dense_results(function: Callable) -> Callable:
    return lambda *args, **kwargs: made_dense(function(*args, **kwargs))
