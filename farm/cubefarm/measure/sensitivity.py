"""Judges an answer on unusual values, where the inputs' last bits may move the right answer a long way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cubefarm.backends.arrays import is_array
from cubefarm.backends.arrays.base import is_float
from cubefarm.backends.arrays.memory import to_host
from cubefarm.calls.layout import ArraySpec
from cubefarm.measure.answer import ELEMENT_SLACK, Answer, Part, errors_of, numeric_leaves
from cubefarm.measure.tolerance import least_step, precision_of, relative_tolerance
from cubejit.dtypes import dtype_name

_SUMMING_EPSILONS = 64
_MOVEMENT_SLACK = 8
_SAME_SHAPE = 1e-4


def nudge_for(dtype: str) -> float:
    """How far to move an input, relatively: about as far as the rounding errors of an honest variant do."""
    precision = precision_of(dtype)
    return precision.epsilon * (1.5 if precision.allowed else _SUMMING_EPSILONS)


def excess_error(
    got: Any,
    answer: Answer,
    nudged: Sequence[Any],
    inputs: Sequence[ArraySpec],
    known_error: float,
    least_scales: Sequence[float] = (),
) -> str | None:
    """Where the reference is finite, `got` may be as far out as its `nudged` answers moved. It must fit the answer.

    `known_error` is the variant's relative error on plain values, which the set's `compare` accepted.
    Each part's errors are measured against its own size, or its place in `least_scales` if that is larger.
    """
    others = [leaves for leaves in map(numeric_leaves, nudged) if len(leaves) == len(answer.parts)]
    for place, (part, ours) in enumerate(zip(answer.parts, numeric_leaves(got), strict=True)):
        moved, least_scale = [each[place] for each in others], least_scales[place] if least_scales else 0.0
        with np.errstate(all="ignore"):
            if part.size and (excess := _excess(ours, part, moved, inputs, known_error, least_scale)):
                return excess
    return None


def is_multiple(part: Part, other: Part) -> bool:
    """Whether one is the other, scaled. So a sum or a product of small values is, but not their tanh."""
    if part.size != other.size or not (part.scale and other.scale):
        return False
    with np.errstate(all="ignore"):
        return np.allclose(_flat(part.want) / part.scale, _flat(other.want) / other.scale, _SAME_SHAPE, _SAME_SHAPE)


def relative_error(got: Any, answer: Answer) -> float:
    """The largest among its arrays of floats, in the norm."""
    errors = [0.0]
    if answer.fits(got):
        for part, ours in zip(answer.parts, numeric_leaves(got), strict=True):
            if part.size and is_float(part.dtype) and part.scale:
                with np.errstate(all="ignore"):
                    errors.append(_typical(errors_of(_flat(ours), _flat(part.want))) / part.scale)
    return max(errors)


def _excess(
    value: Any, part: Part, nudged: list, inputs: Sequence[ArraySpec], known_error: float, least_scale: float
) -> str | None:
    got, want = _flat(value), _flat(part.want)
    own_type = dtype_name(value.dtype) if is_array(value) or isinstance(value, np.generic) else part.dtype
    floats = [name for name in (own_type, part.dtype) if is_float(name)]
    movement = np.zeros(len(want))
    for other in map(_flat, nudged):
        movement = np.maximum(movement, errors_of(other, want) if len(other) == len(want) else math.inf)
    counts = np.isfinite(movement)
    bounds = _MOVEMENT_SLACK * np.maximum(movement, _typical(movement))
    if floats:
        sizes = abs(want).astype(np.float64)
        counts &= sizes < min(precision_of(name).largest for name in floats) / 2  # rounding may take it past the top
        tolerance = relative_tolerance(floats, inputs, tuple(part.want.shape), one_sided=True) + 4 * known_error
        scale = max(_typical(sizes[counts]), least_scale)
        bounds += ELEMENT_SLACK * (tolerance * (sizes + scale) + least_step(floats))
    wrong = np.flatnonzero(counts & ~(errors_of(got, want) <= bounds))
    return part.describe(int(wrong[0]), got[wrong[0]].item(), want[wrong[0]].item()) if len(wrong) else None


def _flat(value: Any) -> np.ndarray:
    return to_host(value).reshape(-1)


def _typical(sizes: np.ndarray) -> float:
    """The root mean square of those that are finite."""
    finite = sizes[np.isfinite(sizes)].astype(np.float64)
    peak = finite.max(initial=0)
    return peak * math.sqrt(np.mean((finite / peak) ** 2)) if peak else 0.0
