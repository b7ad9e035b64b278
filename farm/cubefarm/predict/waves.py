"""Finds, from times alone, how many tiles a device runs at once.

Tiles run in waves over a GPU's multiprocessors or a CPU's threads. One tile too many costs a whole wave, so the time
is a sawtooth in the count of tiles, which thresholds learn only tooth by tooth.
"""

from collections.abc import Sequence

import numpy as np

MAX_UNITS = 640
MAX_TILES = 2048  # past a few waves, the last hardly counts
KEPT = 6


def find_waves(counts: Sequence[np.ndarray], errors: np.ndarray, weights: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of a place in `counts` and a number of units, for the sawtooths that best match the weighted errors.

    Each of the counts is a guess at every trial's number of tiles.
    """
    if not counts:
        return []
    cells = [np.where((count >= 1) & (count <= MAX_TILES), count, 0).astype(np.intp) for count in counts]
    error, weight = (
        np.array([np.bincount(cell, part, MAX_TILES + 1) for cell in cells], np.float32) for part in (errors, weights)
    )
    tiles = np.flatnonzero(weight.any(axis=0))
    units = np.arange(2, MAX_UNITS + 1)
    teeth = _sawtooth(tiles.astype(np.float32)[:, None], units.astype(np.float32))
    evidence = error[:, tiles] @ teeth / np.sqrt(weight[:, tiles] @ teeth**2 + 1)
    found = []
    for _ in range(KEPT):
        which, place = np.unravel_index(evidence.argmax(), evidence.shape)
        found.append((int(which), int(units[place])))
        evidence[which, abs(units - units[place]) <= units[place] // 8] = -np.inf  # the same tooth, a little aside
    return found


def _sawtooth(tiles: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The idle share of the waves, less its average, so that no smooth trend matches it."""
    waves = np.maximum(np.ceil(tiles / units), 1)
    idle = waves - (tiles - 0.5) / units
    return np.where(2 * tiles > units, (idle - 0.5) / waves, 0)
