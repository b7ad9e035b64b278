"""Which configs are worth scoring, in a space too large to score whole."""

from collections.abc import Sequence

import numpy as np

from cubefarm.space import Space

SCATTERED = 2048  # drawn at random
BRED = 2048  # made from the leaders
MUTATIONS = 1.5  # parameters redrawn in a bred config, on average


def draw(taken: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Between 1 and `count` random rows that are not taken, without a pass over the space while most are free."""
    rows = rng.integers(len(taken), size=count)
    rows = rows[~taken[rows]]
    return rows if len(rows) else rng.choice(np.flatnonzero(~taken), count)


def shortlist(space: Space, taken: np.ndarray, leaders: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Rows from all over the space, and rows that mix and alter the leaders, which come best first."""
    scattered = draw(taken, SCATTERED, rng)
    if not leaders:
        return scattered
    sizes = [len(parameter.values) for parameter in space.parameters]
    shape = (BRED, len(sizes))
    # The cube favours the first leaders, so that nearly every neighbour of the best is on the list.
    parents = space.codes[list(leaders)][(len(leaders) * rng.random((2, BRED)) ** 3).astype(int)]
    children = np.where(rng.random(shape) < 0.5, *parents)
    children = np.where(rng.random(shape) < MUTATIONS / len(sizes), rng.integers(sizes, size=shape), children)
    return np.concatenate([scattered, space.rows(children)])
