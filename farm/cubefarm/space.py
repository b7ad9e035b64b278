"""The configs that a tunable may take: described lazily, enumerated once into small integer codes."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np

from cubefarm.util.enumeration import Rule, all_allowed, first_allowed

Config = dict[str, Any]
Where = tuple[Sequence[str], Callable[..., object]]

ABSENT: Any = object()  # the value of a parameter in a listed config that lacks it


def identity(value: Any) -> Hashable:
    """A key that keeps True, 1 and 1.0 apart. A list equals its tuple, since a journal returns one for the other."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple | list):
        return tuple(map(identity, value))
    if isinstance(value, float) or not isinstance(value, Hashable):
        return type(value).__name__, repr(value)  # by text, so that NaN equals itself
    return type(value).__name__, value


class Parameter:
    """A name and its distinct values. A value's code is its position."""

    def __init__(self, name: str, values: Iterable[Any]) -> None:
        self.name = name
        self._codes: dict[Hashable, int] = {}
        if isinstance(values, range):  # it may be too long to list
            self.values: Sequence[Any] = values
            return
        distinct: dict[Hashable, Any] = {}
        for value in values:
            distinct.setdefault(identity(value), value)
        self.values = list(distinct.values())
        self._codes = {key: code for code, key in enumerate(distinct)}

    def code(self, value: Any) -> int | None:
        if isinstance(self.values, range):
            is_whole = type(value) is int or isinstance(value, np.integer)
            return self.values.index(int(value)) if is_whole and int(value) in self.values else None
        return self._codes.get(identity(value))


class Table(NamedTuple):
    """An enumerated space."""

    parameters: list[Parameter]
    codes: np.ndarray  # a row for each config, a column for each parameter
    keys: np.ndarray  # the rows as byte strings, sorted
    order: np.ndarray | None  # the row of each key, or None if the rows are sorted themselves


class Space(Sequence[Config]):
    """The allowed configs of a dict of value lists (the last name varies fastest) or of a list of configs.

    `where` is `(names, predicate)`, or a list of such pairs, and a predicate takes its parameters positionally. It
    allows a listed config that lacks one of them. Only `first` and `in` answer without enumerating.
    """

    def __init__(
        self, description: Mapping[str, Sequence[Any]] | Sequence[Config], where: Where | list[Where] | None = None
    ) -> None:
        self._where: list[Any] = [where] if where and callable(where[-1]) else list(where or ())
        self._lists: Mapping[str, Sequence[Any]] | None = None
        self._listed: Sequence[Config] = ()
        if not isinstance(description, Mapping):
            self._listed = description
            return
        self._lists = dict(description)
        if unknown := [name for names, _ in self._where for name in names if name not in description]:
            raise ValueError(f"`where` takes {', '.join(unknown)}, but the space has only {', '.join(description)}")

    def first(self) -> Config | None:
        """The first allowed config, or None if there is none."""
        if self._grid is None:
            return next((dict(config) for config in self._listed if self._allows(config)), None)
        values = first_allowed([parameter.values for parameter in self._grid], self._rules())
        return None if values is None else {p.name: value for p, value in zip(self._grid, values, strict=True)}

    def __contains__(self, config: object) -> bool:
        if not isinstance(config, Mapping):
            return False
        if "_table" in self.__dict__:
            return self.find(config) is not None
        if self._grid is None:
            wanted = _identities(config)
            return any(_identities(listed) == wanted and self._allows(listed) for listed in self._listed)
        return _encode(self._grid, config) is not None and self._allows(config)

    def __len__(self) -> int:
        return len(self.codes)

    @overload
    def __getitem__(self, index: int) -> Config: ...
    @overload
    def __getitem__(self, index: slice) -> list[Config]: ...
    def __getitem__(self, index: int | slice) -> Config | list[Config]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        pairs = zip(self.parameters, self.codes[index].tolist(), strict=True)
        return {p.name: p.values[code] for p, code in pairs if p.values[code] is not ABSENT}

    def index(self, config: Any, start: int = 0, stop: int | None = None) -> int:
        row = self.find(config)
        if row is None or row not in range(len(self))[start:stop]:
            raise ValueError(f"{config} is not in the space")
        return row

    def find(self, config: Mapping[str, Any]) -> int | None:
        """The index of a config, or None if it is not in the space."""
        codes = _encode(self.parameters, config)
        if codes is None:
            return None
        rows = self.rows(np.array([codes]))
        return int(rows[0]) if len(rows) else None

    def rows(self, codes: np.ndarray) -> np.ndarray:
        """The indices of those rows of `codes` that are in the space."""
        _, own, keys, order = self._table
        if not len(keys):
            return np.empty(0, np.intp)
        wanted = _as_keys(codes.astype(own.dtype))
        places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        places = places[keys[places] == wanted]
        return places if order is None else order[places]

    def digest(self) -> str:
        """A short hash of the set of allowed configs, whatever their order or the form of their description."""
        sums = np.zeros(len(self), np.uint64)
        for parameter, column in zip(self.parameters, self.codes.T, strict=True):
            hashes = [0 if v is ABSENT else _hash((parameter.name, identity(v))) for v in parameter.values]
            sums += np.array(hashes, np.uint64)[column]
        # Without this scrambling, the total would not depend on which values occur together.
        for _ in range(2):
            sums ^= sums >> np.uint64(32)
            sums *= np.uint64(0x9E3779B97F4A7C15)
        return f"{_hash((len(self), int(sums.sum()))):016x}"

    @property
    def parameters(self) -> list[Parameter]:
        return self._table.parameters

    @property
    def codes(self) -> np.ndarray:
        """A row for each config, with the code of each parameter's value."""
        return self._table.codes

    @cached_property
    def _grid(self) -> list[Parameter] | None:
        return None if self._lists is None else [Parameter(name, values) for name, values in self._lists.items()]

    @cached_property
    def _table(self) -> Table:
        if self._grid is None:
            return _tabulate([c for c in self._listed if self._allows(c)] if self._where else self._listed)
        codes = all_allowed([parameter.values for parameter in self._grid], self._rules(), _code_type(self._grid))
        return Table(self._grid, codes, _as_keys(codes), None)

    def _allows(self, config: Mapping[str, Any]) -> bool:
        applicable = (rule for rule in self._where if all(name in config for name in rule[0]))
        return all(predicate(*(config[name] for name in names)) for names, predicate in applicable)

    def _rules(self) -> list[Rule]:
        axes = list(self._lists or ())
        return [Rule(tuple(map(axes.index, names)), predicate) for names, predicate in self._where]


def _tabulate(configs: Sequence[Config]) -> Table:
    parameters, columns = [], []
    for name in dict.fromkeys(itertools.chain.from_iterable(configs)):
        values = [config.get(name, ABSENT) for config in configs]
        # Plain equality is ten times quicker than `identity`, and agrees with it on these types.
        kinds = set(map(type, values)) - {str, type(None), object}
        keys = values if kinds <= {int} or kinds == {bool} else list(map(identity, values))
        distinct = dict(zip(keys, values, strict=True))
        code = {key: place for place, key in enumerate(distinct)}
        parameters.append(Parameter(name, distinct.values()))
        columns.append(np.fromiter(map(code.__getitem__, keys), np.min_scalar_type(len(code)), len(keys)))
    codes = np.empty((len(configs), len(parameters)), _code_type(parameters))
    for axis, column in enumerate(columns):
        codes[:, axis] = column
    sorted_keys, firsts = np.unique(_as_keys(codes), return_index=True)
    kept = np.sort(firsts)
    return Table(parameters, codes[kept], sorted_keys, np.searchsorted(kept, firsts))


def _encode(parameters: list[Parameter], config: Mapping[str, Any]) -> list[int | None] | None:
    """The codes of a config, or None if it has a name or a value that the parameters lack."""
    codes = [parameter.code(config.get(parameter.name, ABSENT)) for parameter in parameters]
    known = sum(parameter.name in config for parameter in parameters)
    return codes if known == len(config) and None not in codes else None


def _code_type(parameters: list[Parameter]) -> np.dtype:
    """Big-endian, so that rows sort as their bytes do."""
    return np.min_scalar_type(max((len(parameter.values) for parameter in parameters), default=0)).newbyteorder(">")


def _as_keys(codes: np.ndarray) -> np.ndarray:
    if not codes.size:
        return np.zeros(len(codes), "S1")
    return np.ascontiguousarray(codes).view(f"S{codes[0].nbytes}").ravel()


def _identities(config: Mapping[str, Any]) -> dict[str, Hashable]:
    return {name: identity(value) for name, value in config.items()}


def _hash(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=8).digest())
