"""Keys and config values, in forms that are the same in every process."""

import dataclasses
import enum
from typing import Any

import numpy as np

from cubefarm.calls.spec import LITERALS, is_dtype
from cubejit import arrays
from cubejit.dtypes import dtype_name


def anchor(n: int, min: int | None = None, max: int | None = None, base: int | None = 2) -> int:
    """The smallest power of `base` that is at least n, lowered to `max` and then raised to `min`. 0 stays 0."""
    base = 2 if base is None else base
    if n < 0 or base < 2:
        raise ValueError(f"anchor needs a size of 0 or more and a base of 2 or more, not {n} and {base}")
    power = 1 if n else 0
    while power < n:
        power *= base
    if max is not None and power > max:
        power = max
    return min if min is not None and power < min else power


def stable_text(value: Any) -> str:
    """Equal for equal values, whichever array library they came from. TypeError for an object known by address."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in LITERALS:
        return repr(value)
    if isinstance(value, enum.Enum):
        return str(value.name)
    if is_dtype(value):
        return dtype_name(value)
    if hasattr(value, "_asdict"):
        return _fields_text(value._asdict())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _fields_text({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(stable_text, value))})"
    if isinstance(value, (dict, set, frozenset)):
        return "{" + ", ".join(sorted(map(stable_text, value.items() if isinstance(value, dict) else value))) + "}"
    if hasattr(value, "__name__"):
        return value.__name__
    if arrays.library(value) or " at 0x" in repr(value):
        raise TypeError(f"a {type(value).__qualname__} has no stable text: use numbers, strings, data types or tuples")
    return repr(value)


def plain(value: Any) -> Any:
    """A config's value as a cache stores it: None, a number, a string, or a tuple of these."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, float, str) or (type(value) is int and abs(value) < 2**63):
        return value
    return tuple(map(plain, value)) if type(value) in (tuple, list) else stable_text(value)


def _fields_text(fields: dict[str, Any]) -> str:
    return f"({', '.join(f'{name}={stable_text(item)}' for name, item in fields.items())})"
