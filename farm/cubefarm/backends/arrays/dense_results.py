"""A caller may count on a result being contiguous, as `tensor.view(-1)` does, so a choice's is made so."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

from cubefarm.backends.arrays import is_array, library_for


def is_dense(result: Any) -> bool:
    """Whether each of its arrays is, in row-major order."""
    if is_array(result):
        return library_for(result).is_dense(result)
    return all(map(is_dense, _parts(result).values()))


def made_dense(result: Any) -> Any:
    if is_dense(result):
        return result
    if is_array(result):
        return library_for(result).dense_copy(result)
    parts = {name: made_dense(part) for name, part in _parts(result).items()}
    kind: Any = type(result)
    if isinstance(result, dict):
        return kind(parts)
    if isinstance(result, (tuple, list)):
        return kind(*parts.values()) if hasattr(kind, "_make") else kind(list(parts.values()))
    return replace(result, **parts)


def with_dense_results(function: Callable) -> Callable:
    return lambda *args, **kwargs: made_dense(function(*args, **kwargs))


def _parts(result: Any) -> dict:
    if isinstance(result, dict):
        return result
    if isinstance(result, (tuple, list)):
        return dict(enumerate(result))
    if is_dataclass(result) and not isinstance(result, type):
        return {field.name: getattr(result, field.name) for field in fields(result) if field.init}
    return {}
