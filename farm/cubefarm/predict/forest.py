"""Oblivious trees, as a cache stores them and an application evaluates them.

An oblivious tree asks the same question at each node of a level, so a leaf's number is just the answers' bits, and a
whole forest takes a few array operations. Walking ordinary trees with NumPy takes several milliseconds.
"""

from typing import NamedTuple

import numpy as np

from cubefarm.predict.features import FACTORS, Formulas, call_columns
from cubefarm.predict.timings import Shape

LEAF_UNITS = 1 << 15  # in a loss of 1


class Forest(NamedTuple):
    """Its arrays are little-endian bytes."""

    categories: tuple[str, ...]  # that have a column
    columns: bytes  # f8 [column, variant]
    features: bytes  # i2 [feature, `Feature.row`]
    depth: int
    splits: bytes  # i2 [level, tree]: a feature
    thresholds: bytes  # f4 [level, tree]
    leaves: bytes  # i2 [tree, leaf]


class ForestScorer:
    """A forest, unpacked."""

    def __init__(self, forest: Forest, variant_count: int) -> None:
        self._categories = forest.categories
        self._columns = np.frombuffer(forest.columns, "<f8").reshape(-1, variant_count)
        self._formulas = Formulas(np.frombuffer(forest.features, "<i2").reshape(-1, 2 * FACTORS + 2).astype(np.intp))
        self._splits = np.frombuffer(forest.splits, "<i2").reshape(forest.depth, -1).astype(np.intp)
        self._thresholds = np.frombuffer(forest.thresholds, "<f4").reshape(forest.depth, -1, 1)
        self._leaves = np.frombuffer(forest.leaves, "<i2")
        self._first_leaves = np.arange(self._splits.shape[1])[:, None] << forest.depth

    def losses(self, shape: Shape, variants: np.ndarray) -> np.ndarray:
        """The expected loss of each of these variants, but for a constant."""
        own = call_columns(shape, self._categories)
        columns = np.empty((len(own) + len(self._columns), len(variants)))
        columns[: len(own)] = np.array(own, float)[:, None]
        columns[len(own) :] = self._columns[:, variants]
        values = self._formulas.values(columns)
        leaves = np.zeros((len(self._first_leaves), len(variants)), np.uint8)
        for splits, thresholds in zip(self._splits, self._thresholds, strict=True):
            leaves += leaves
            leaves += (values.take(splits, axis=0) > thresholds).view(np.uint8)
        return self._leaves.take(self._first_leaves + leaves).sum(axis=0, dtype=np.int32) / LEAF_UNITS
