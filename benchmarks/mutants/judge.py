"""The right answers, worked out in f64 with NumPy alone, and how far from them a sum in f32 may be."""

from typing import Any, NamedTuple

import numpy as np

_TOLERANCE = 1e-4  # of the sum of the terms' sizes: 800 times f32's epsilon, and a fifth of f16's rounding


class Truth(NamedTuple):
    values: np.ndarray
    slack: np.ndarray | float = 0.0

    def admits(self, got: Any) -> bool:
        return np.shape(got) == self.values.shape and bool((abs(got - self.values) <= self.slack).all())


def softmax(x: np.ndarray) -> Truth:
    powers = np.exp(_wide(x) - x.max(axis=1, keepdims=True))
    shares = powers / powers.sum(axis=1, keepdims=True)
    return Truth(shares, _TOLERANCE * shares.max(axis=1, keepdims=True))


def star(grid: np.ndarray, weights: list[float]) -> Truth:
    radius = len(weights) - 1
    cross = np.zeros((2 * radius + 1,) * 2)
    cross[radius] = cross[:, radius] = [*weights[:0:-1], *weights]
    return _sum_of_products("yxrc,rc->yx", np.lib.stride_tricks.sliding_window_view(grid, cross.shape), cross)


def convolution(images: np.ndarray, filters: np.ndarray) -> Truth:
    windows = np.lib.stride_tricks.sliding_window_view(images, filters.shape[2:], axis=(2, 3))
    values, slack = _sum_of_products("biyxrc,oirc->boyx", windows, filters)
    return Truth(values, np.max(slack))  # a transform spreads its errors over the whole image


def weighted_sum(terms: list[np.ndarray], weights: list[float]) -> Truth:
    return _sum_of_products("ti,t->i", np.stack(terms), np.array(weights))


def concatenation(parts: list[np.ndarray]) -> Truth:
    return Truth(np.hstack(parts))


def reduction(x: np.ndarray, op: str, axis: int) -> Truth:
    values = getattr(_wide(x), op)(axis)
    rounds = op == "sum" and x.dtype.kind == "f"
    return Truth(values, _TOLERANCE * abs(_wide(x)).sum(axis) if rounds else 0.0)


def product(a: np.ndarray, b: np.ndarray) -> Truth:
    return _sum_of_products("mk,kn->mn", a, b)


def _sum_of_products(subscripts: str, *factors: np.ndarray) -> Truth:
    wide = list(map(_wide, factors))
    return Truth(np.einsum(subscripts, *wide), _TOLERANCE * np.einsum(subscripts, *map(abs, wide)))


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64)
