"""The numbers that trees split on, made from any call's sizes and any space's parameters.

A *column* is one whole number of a call (a size, its alignment, a flag for a category) or of a variant (a parameter,
a flag for a tunable or a label). A *feature* is a small formula over columns. Nothing says which parameter tiles which
size, so every pairing is on offer, and the trees keep those that explain the times.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubefarm.predict.timings import NamedConfig, Shape

ONE = 0  # the column that is 1 throughout
FACTORS = 3
MAX_ALIGNMENT = 128
MAX_CATEGORIES = 48
MAX_LABELS = 16  # of one parameter
MAX_SIZES = 8  # that are combined with each other and with parameters
MAX_OF_A_KIND = 150  # features

Factor = tuple[int, int]  # a column over another, rounded up: the tiles that cover a size


class Feature(NamedTuple):
    """The product of the factors, over a column.

    With `units`, that is a count of tasks which run so many at a time. The feature is then the room in the waves
    that they take, over the count: 1 if the last wave is full.
    """

    factors: tuple[Factor, ...]
    divisor: int = ONE
    units: int = 0

    def row(self) -> list[int]:
        padding = [(ONE, ONE)] * (FACTORS - len(self.factors))
        return [*itertools.chain(*self.factors, *padding), self.divisor, self.units]

    @property
    def counts_tiles(self) -> bool:
        return self.divisor == ONE and not self.units and any(per != ONE for _, per in self.factors)


class Formulas:
    """Works out many features at once, given their `row`s."""

    def __init__(self, rows: np.ndarray) -> None:
        distinct, places = np.unique(rows[:, : 2 * FACTORS].reshape(-1, 2), axis=0, return_inverse=True)
        self._covered, self._tile = distinct.T.copy()
        self._factors = places.reshape(-1, FACTORS).T.copy()
        self._divisors = rows[:, -2].copy()
        self._waves = np.flatnonzero(rows[:, -1])
        self._units = rows[self._waves, -1:].astype(float)

    @np.errstate(all="ignore")
    def values(self, columns: np.ndarray) -> np.ndarray:
        """A row for each feature. NaN where a variant lacks a parameter."""
        factors = np.ceil(columns.take(self._covered, axis=0) / columns.take(self._tile, axis=0))
        values = factors.take(self._factors, axis=0).prod(axis=0) / columns.take(self._divisors, axis=0)
        tasks = values.take(self._waves, axis=0)
        values[self._waves] = np.ceil(tasks / self._units) * self._units / tasks
        return values.astype(np.float32)


def call_columns(shape: Shape, categories: Sequence[str]) -> list[int]:
    """`ONE`, the sizes, their alignments, and a flag for each of the categories."""
    return [1, *shape.sizes, *map(alignment, shape.sizes), *(int(name in shape.categories) for name in categories)]


def alignment(size: int) -> int:
    return min(size & -size, MAX_ALIGNMENT) or MAX_ALIGNMENT


def telling_categories(shapes: Sequence[Shape]) -> tuple[str, ...]:
    """Those that some calls have and others lack."""
    counts = Counter(name for shape in shapes for name in sorted(set(shape.categories)))
    return tuple(name for name, count in counts.most_common() if count < len(shapes))[:MAX_CATEGORIES]


def variant_columns(variants: Sequence[NamedConfig]) -> np.ndarray:
    """A row for each column. Tunables that name a parameter alike share its column."""
    settings = [dict(_settings(name, config)) for name, config in variants]
    columns: list[list[float]] = []
    for name in dict.fromkeys(itertools.chain(*settings)):
        values: list[Any] = [setting.get(name) for setting in settings]
        numbers = sorted({value for value in values if type(value) in (int, float)})
        if numbers and all(type(number) is int for number in numbers):
            columns.append([value if type(value) is int else np.nan for value in values])
        elif numbers:  # only the order of fractions counts
            columns.append([-numbers.index(value) if type(value) in (int, float) else np.nan for value in values])
        labels = Counter(value for value in values if type(value) is str)
        columns += [[float(value == label) for value in values] for label, _ in labels.most_common(MAX_LABELS)]
    return np.array(columns, float).reshape(len(columns), len(variants))


def _settings(tunable: str, config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield f"tunable {tunable}", "yes"
    for name, value in config.items():
        parts = enumerate(value) if isinstance(value, tuple | list) else [(0, value)]
        for place, part in parts:
            yield f"{name} {place}", part if type(part) in (int, float) else repr(part)


class Vocabulary:
    """The features worth offering for a table of columns: first a call's, then from `first_parameter` a variant's."""

    def __init__(self, columns: np.ndarray, size_count: int, first_parameter: int) -> None:
        self._columns = columns
        firsts = {column.tobytes(): place for place, column in reversed(list(enumerate(columns)))}
        self._distinct = sorted(firsts.values())
        sizes = [place for place in self._distinct if 0 < place <= size_count and columns[place].max() > 1]
        # A size that never changes still says how many tiles there are.
        self.sizes = sorted(sizes, key=lambda place: -len(np.unique(columns[place])))[:MAX_SIZES]
        parameters = [place for place in self._distinct if place >= first_parameter]
        self.parameters = [place for place in parameters if _is_count(columns[place])]

    def first_features(self, rng: np.random.Generator) -> list[Feature]:
        tiles = list(itertools.product(self.sizes, self.parameters))
        grids = [(a, b) for a, b in itertools.combinations(tiles, 2) if a[0] != b[0] and self._together(a[1], b[1])]
        parameter_pairs = [pair for pair in itertools.combinations(self.parameters, 2) if self._together(*pair)]
        pairs = [*itertools.combinations(self.sizes, 2), *parameter_pairs]
        kinds = [
            [Feature(((a, ONE), (b, ONE))) for a, b in pairs],
            [Feature(((a, ONE),), divisor=b) for a, b in pairs],
            [Feature(tuple((size, ONE) for size in three)) for three in itertools.combinations(self.sizes, 3)],
            [Feature((tile,)) for tile in tiles],
            [Feature(((size, per), (per, ONE)), divisor=size) for size, per in tiles],  # the padding of the last tile
            [Feature(grid) for grid in grids],
        ]
        features = [Feature(((place, ONE),)) for place in self._distinct]
        for kind in kinds:
            features += [kind[place] for place in sorted(rng.permutation(len(kind))[:MAX_OF_A_KIND])]
        return features

    def extensions(self, feature: Feature) -> list[Feature]:
        """A count of tiles with one more factor: a batch, a split, or the tiles of another axis."""
        if len(feature.factors) == FACTORS:
            return []
        used = set(itertools.chain(*feature.factors))
        sizes = [size for size in self.sizes if size not in used]
        parameters = [parameter for parameter in self.parameters if parameter not in used]
        factors = [*itertools.product(sizes, [ONE, *parameters]), *((parameter, ONE) for parameter in parameters)]
        return [Feature(tuple(sorted((*feature.factors, factor)))) for factor in factors]

    def _together(self, a: int, b: int) -> bool:
        """Whether some variant has both of two parameters."""
        return a != b and not np.isnan(self._columns[a] + self._columns[b]).all()


def _is_count(column: np.ndarray) -> bool:
    return bool(np.nanmin(column, initial=np.inf) >= 1 and np.nanmax(column, initial=0) > 1)
