"""Configs as points, placed so that those near each other tend to be alike in speed."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cubefarm.space import ABSENT, Parameter, Space

MAX_LABELS = 16  # columns for the values of one parameter that are not numbers
POWER_OF_TWO = 0.7  # the distance between a power of two and any other size


class Features:
    """For each parameter, a table with the coordinates of each value, and a last row for an unknown value."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self._parameters = parameters
        tables = [_coordinates(parameter.values) for parameter in parameters]
        self._tables = [np.vstack([table, table.sum(0) / max(len(table), 1)]).astype(np.float32) for table in tables]
        self._aligned = [np.array([*map(_is_aligned, parameter.values), False]) for parameter in parameters]
        self.width = sum(table.shape[1] for table in tables)

    def points(self, codes: np.ndarray) -> np.ndarray:
        blocks = [table[column] for table, column in zip(self._tables, codes.T, strict=True)]
        return np.hstack([np.empty((len(codes), 0), np.float32), *blocks])

    def misaligned(self, codes: np.ndarray) -> np.ndarray:
        """For each config, how many of its values are sizes other than powers of two."""
        count = np.zeros(len(codes), np.float32)
        for aligned, column in zip(self._aligned, codes.T, strict=True):
            count += ~aligned[column]
        return count

    def project(self, config: Mapping[str, Any]) -> list[int] | None:
        """Codes for a config of any space: a number that this one lacks becomes the nearest. None if nothing fits."""
        codes = [_nearest(parameter, config.get(parameter.name, ABSENT)) for parameter in self._parameters]
        return codes if any(c < len(p.values) for c, p in zip(codes, self._parameters, strict=True)) else None


_shared: WeakKeyDictionary[Space, Features] = WeakKeyDictionary()


def features_of(space: Space) -> Features:
    if space not in _shared:
        _shared[space] = Features(space.parameters)
    return _shared[space]


def _coordinates(values: Sequence[Any]) -> np.ndarray:
    """A row for each value, with columns that each span at most 1."""
    if len(values) < 2:
        return np.empty((len(values), 0))
    if all(isinstance(value, tuple | list) and len(value) == len(values[0]) > 0 for value in values):
        parts = [(Parameter("", part), part) for part in zip(*values, strict=True)]
        return np.hstack([_coordinates(p.values)[np.array([p.code(value) for value in part])] for p, part in parts])
    if len(values) == 2:
        return np.array([[0.0], [1.0]])
    numeric = np.array([_is_number(value) for value in values])
    columns = [_labels(~numeric)]
    if numeric.sum() > 1:
        numbers = np.array([value for value in values if _is_number(value)], float)
        # Sizes act by their ratios.
        scale = np.log2(numbers) if numbers.min() > 0 else np.sign(numbers) * np.log2(1 + abs(numbers))
        position = np.full(len(values), 0.5)
        position[numeric] = (scale - scale.min()) / (np.ptp(scale) or 1)
        columns.append(position[:, None])
        aligned = np.array([_is_aligned(value) for value in values])
        if not aligned.all() and aligned.any():
            columns.append(POWER_OF_TWO * aligned[:, None])
    return np.hstack(columns)


def _labels(labelled: np.ndarray) -> np.ndarray:
    """Coordinates that put the labelled values about 1 apart from each other."""
    count = int(labelled.sum())
    table = np.zeros((len(labelled), min(count, MAX_LABELS)))
    if count <= MAX_LABELS:
        table[labelled] = np.eye(count) / math.sqrt(2)
    else:
        table[labelled] = np.random.default_rng(0).normal(size=(count, MAX_LABELS)) / math.sqrt(2 * MAX_LABELS)
    return table


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_aligned(value: Any) -> bool:
    """False for a whole number that is no power of two: hardware comes in powers of two."""
    return not isinstance(value, int | np.integer) or max(int(value), 1).bit_count() == 1


def _nearest(parameter: Parameter, value: Any) -> int:
    code = parameter.code(value)
    if code is not None:
        return code
    gaps = [(abs(own - value), c) for c, own in enumerate(parameter.values) if _is_number(own) and _is_number(value)]
    return min(gaps)[1] if gaps else len(parameter.values)
