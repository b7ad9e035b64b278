"""A Gaussian process over a fixed set of candidates, and the fit of how much each coordinate matters."""

from collections.abc import Sequence

import numpy as np

LENGTH = 1.6  # the distance over which speeds stay alike, where a parameter's whole range is 1
NOISE = 0.03  # variances, where the process itself has 1
OFFSET = 1.0
SOFTNESS = 0.576  # makes a softplus equal the expected gain at a margin of 0
FIT_STEPS = 8
FIT_POINTS = 96  # a fit is cubic in them
FIT_SPREAD = 0.7  # how far the log of a stretch is expected to lie from where it started

Sample = tuple[np.ndarray, np.ndarray]  # points, and the target at each


def covariance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Matérn 3/2, plus a constant for the unknown mean."""
    return _matern(_distances(left, right, (right * right).sum(1)))


def predict(sample: Sample, candidates: np.ndarray) -> np.ndarray:
    """The posterior mean at the candidates."""
    points, targets = sample
    weights = np.linalg.solve(covariance(points, points) + NOISE * np.eye(len(points)), targets)
    return weights.astype(np.float32) @ covariance(points, candidates)


def fit_stretch(samples: Sequence[Sample], start: np.ndarray) -> np.ndarray:
    """A factor for each coordinate, near `start`, under which the samples are likeliest."""
    if not any(len(targets) for _, targets in samples):
        return start
    shift, step, last = np.zeros(len(start)), np.full(len(start), 0.25), np.zeros(len(start))
    for _ in range(FIT_STEPS):
        slope = -shift / FIT_SPREAD**2
        for points, targets in samples:
            slope += _likelihood_slope(points[:FIT_POINTS] * (start * np.exp(shift)), targets[:FIT_POINTS])
        # Steps follow only the slope's sign (Rprop), which needs no line search and cannot blow up.
        step *= np.where(slope * last < 0, 0.5, 1.1)
        shift += step * np.sign(slope)
        last = slope
    return (start * np.exp(shift)).astype(np.float32)


class Process:
    """The posterior at every candidate. Observing one more costs one pass over what is stored, not a refit.

    The variance depends only on where the observations are, so a trial counts from the moment that it is proposed.
    That spreads a batch out.
    """

    def __init__(self, points: np.ndarray, observed: Sequence[int], capacity: int) -> None:
        self.observed = list(observed)
        self._points = points
        self._norms = (points * points).sum(1)
        count = len(observed)
        cross = covariance(points[self.observed], points)
        own = points[self.observed].astype(float)
        self._whitener = np.zeros((capacity, capacity))  # the inverse of the observations' Cholesky factor
        self._whitener[:count, :count] = np.linalg.inv(np.linalg.cholesky(covariance(own, own) + NOISE * np.eye(count)))
        self._basis = np.empty((capacity, len(points)), np.float32)  # the whitened covariances with the candidates
        basis = np.matmul(self._whitener[:count, :count].astype(np.float32), cross, out=self._basis[:count])
        self.variance = 1 + OFFSET - np.einsum("ij,ij->j", basis, basis)

    @property
    def full(self) -> bool:
        return len(self.observed) == len(self._basis)

    def observe(self, candidate: int) -> None:
        count = len(self.observed)
        known = self._basis[:count, candidate].copy()
        pivot = (max(float(self.variance[candidate]), 0) + NOISE) ** 0.5
        cross = _matern(_distances(self._points[[candidate]], self._points, self._norms))[0]
        self._basis[count] = (cross - known @ self._basis[:count]) / pivot
        self._whitener[count, :count] = -(known @ self._whitener[:count, :count]) / pivot
        self._whitener[count, count] = 1 / pivot
        self.variance -= self._basis[count] ** 2
        self.observed.append(candidate)

    def mean(self, targets: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean at each candidate and the process's amplitude, from the targets (NaN while pending)."""
        count = len(self.observed)
        whitener, pending = self._whitener[:count, :count], np.isnan(targets)
        surprises = whitener[:, ~pending] @ targets[~pending]
        if pending.any():  # believe of each pending trial what the others predict
            free = whitener[:, pending]
            surprises -= free @ np.linalg.solve(free.T @ free, free.T @ surprises)
        amplitude = ((1 + surprises @ surprises) / (1 + count - pending.sum())) ** 0.5
        return surprises.astype(np.float32) @ self._basis[:count], float(amplitude)


def expected_gain(margin: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The mean positive part of a normal variable, by a softplus that is close to it and needs no error function."""
    width = deviation * SOFTNESS
    return width * np.log1p(np.exp((margin / width).clip(-50, 50)))


def _distances(left: np.ndarray, right: np.ndarray, right_norms: np.ndarray) -> np.ndarray:
    squares = (-2 * left) @ right.T
    squares += (left * left).sum(1)[:, None]
    squares += right_norms
    squares *= 3 / LENGTH**2
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _matern(distances: np.ndarray) -> np.ndarray:
    values = np.exp(-distances)
    values *= 1 + distances
    values += OFFSET
    return values


def _likelihood_slope(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The derivative of the log likelihood by the log of each coordinate's stretch, at the best amplitude."""
    distances = _distances(points, points, (points * points).sum(1))
    precision = np.linalg.inv(_matern(distances) + NOISE * np.eye(len(points)))
    weights = precision @ targets
    pull = (np.outer(weights, weights) * len(points) / (1 + weights @ targets) - precision) * np.exp(-distances)
    return -3 / LENGTH**2 * (pull.sum(1) @ points**2 - (points * (pull @ points)).sum(0))
