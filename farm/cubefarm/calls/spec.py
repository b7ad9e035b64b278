"""A call as data, from the recorder to the cache. Its text, in the call notation, is for files and screens."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubefarm.calls.layout import ArraySpec
from cubefarm.util.lazy import lazy

LITERALS = (type(None), bool, int, float, complex, str, bytes, type(...))
Arguments = tuple[tuple, dict[str, Any]]
Number = int | float

_CONTAINERS = frozenset([list, tuple, dict])
_LARGEST_NUMBER = 2**53  # a larger integer is compared as a literal, since a float could not hold it


@dataclass(frozen=True)
class DTypeSpec:
    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ScalarSpec:
    """A NumPy scalar."""

    dtype: str
    value: Any

    def __repr__(self) -> str:
        return f"{self.dtype}({text_of(self.value)})"


@dataclass(frozen=True)
class ObjectSpec:
    """An argument that only recorded values can give back. Only a set's key tells two of them apart."""

    class_name: str

    def __repr__(self) -> str:
        return f"object({text_of(self.class_name)})"


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a set, with a spec in place of each array. Two calls are equal if their texts are.

    A call has two halves. Its *numbers* are the sizes of its arrays and its int and float arguments. Its *form* is
    all the rest. A choice serves one form, and a range of numbers.
    """

    op: str  # the module and the attribute that hold the set
    args: tuple
    kwargs: dict[str, Any]
    library: str | None = None  # of its arrays, or of each with "/" between; None leaves it to the set and the device
    threads: int | None = None  # that the application had; None for a call that was written by hand
    aliases: tuple[tuple[int, int], ...] = ()  # pairs of places among its arrays that hold one array
    values: str | None = None  # the name of its recorded values

    def map(self, change: Callable[[Any], Any]) -> "Call":
        return replace(self, args=map_leaves(change, self.args), kwargs=map_leaves(change, self.kwargs))

    @lazy
    def leaves(self) -> list:
        return leaves((self.args, self.kwargs))

    def arrays(self) -> list[ArraySpec]:
        return [leaf for leaf in self.leaves if isinstance(leaf, ArraySpec)]

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.arrays())

    @property
    def objects(self) -> list[ObjectSpec]:
        return [leaf for leaf in self.leaves if isinstance(leaf, ObjectSpec)]

    @lazy
    def numbers(self) -> tuple[Number, ...]:
        return tuple(number for leaf in self.leaves for number in numbers_in(leaf))

    @lazy
    def form(self) -> str:
        arguments = _arguments_text(map_leaves(_masked, self.args), map_leaves(_masked, self.kwargs))
        return f"({arguments}) on {self.library}" if self.library else f"({arguments})"

    def with_numbers(self, numbers: Sequence[Number]) -> "Call":
        """A call of the same form."""
        rest = iter(numbers)

        def renumbered(leaf: Any) -> Any:
            own: Any = tuple(next(rest) for _ in numbers_in(leaf))
            if isinstance(leaf, ArraySpec):
                return leaf if own == leaf.shape else leaf.resized(own)
            if not own:
                return leaf
            return ScalarSpec(leaf.dtype, own[0]) if isinstance(leaf, ScalarSpec) else own[0]

        return self.map(renumbered)

    @lazy
    def arguments(self) -> str:
        return _arguments_text(self.args, self.kwargs)

    @lazy
    def text(self) -> str:
        stated = {"arrays": self.library, "threads": self.threads, "same": list(self.aliases), "values": self.values}
        conditions = _arguments_text((), {name: value for name, value in stated.items() if value})
        return f"{self.op}({self.arguments}).on({conditions})" if conditions else f"{self.op}({self.arguments})"

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


def numbers_in(leaf: Any) -> tuple[Number, ...]:
    if isinstance(leaf, ArraySpec):
        return leaf.shape
    value = leaf.value if isinstance(leaf, ScalarSpec) else leaf
    return (value,) if type(value) in (int, float) and abs(value) < _LARGEST_NUMBER else ()


class _Verbatim(str):
    """Text that `text_of` writes without quotes."""

    __repr__ = str.__str__


def _masked(leaf: Any) -> Any:
    if isinstance(leaf, ArraySpec):
        layout = f" in layout {leaf.layout}" if leaf.layout else ""
        return _Verbatim(f"{leaf.dtype}[{', '.join('_' * len(leaf.shape))}]{layout}")
    if not numbers_in(leaf):
        return leaf
    return _Verbatim(f"{leaf.dtype}(_)" if isinstance(leaf, ScalarSpec) else type(leaf).__name__)


def op_in(call: str) -> str:
    return call.partition("(")[0]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)([map_leaves(change, item) for item in tree])
    if type(tree) is dict:
        return {name: map_leaves(change, item) for name, item in tree.items()}
    return change(tree)


def leaves(tree: Any) -> list:
    if type(tree) not in _CONTAINERS:
        return [tree]
    found: list = []
    for item in tree.values() if type(tree) is dict else tree:
        if type(item) in _CONTAINERS:
            found += leaves(item)
        else:
            found.append(item)
    return found


def is_dtype(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.generic)
    return isinstance(value, np.dtype) or ("torch" in sys.modules and isinstance(value, sys.modules["torch"].dtype))


def text_of(value: Any) -> str:
    if type(value) in (ArraySpec, _Verbatim, int):
        return repr(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if type(value) is complex:
        return repr(complex(value.real + 0.0, value.imag + 0.0))  # the sign of a zero part would not read back
    if type(value) is list:
        return f"[{', '.join(map(text_of, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(text_of, value))}{',' if len(value) == 1 else ''})"
    if type(value) is dict:
        return "{" + ", ".join(f"{text_of(name)}: {text_of(item)}" for name, item in value.items()) + "}"
    if type(value) is set:
        return "{" + ", ".join(sorted(map(text_of, value))) + "}"
    if type(value) in (str, bytes) and not set(text := repr(value)) & {'"', "\\"}:
        return text.replace("'", '"')
    return "..." if value is ... else repr(value)


def _arguments_text(args: tuple, kwargs: dict[str, Any]) -> str:
    return ", ".join([*map(text_of, args), *(f"{name}={text_of(value)}" for name, value in kwargs.items())])
