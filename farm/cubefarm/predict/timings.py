"""What a model learns from."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cubefarm.space import Config

NamedConfig = tuple[str, Config]  # a variant: a tunable's name, and one of its configs

_BETWEEN_ARGUMENTS = re.compile(r", (?!_)")  # and not between an array's axes


class Shape(NamedTuple):
    """A call, as a model sees it. The shapes of one model have equally many sizes."""

    sizes: tuple[int, ...]  # of the arrays' axes, and the integer arguments
    categories: tuple[str, ...] = ()  # a text for each other fact, such as an argument's type and layout

    @classmethod
    def of(cls, form: str, numbers: Sequence[float]) -> "Shape":
        """From the two halves of a `Call`."""
        parts = [f"{place} {part}" for place, part in enumerate(_BETWEEN_ARGUMENTS.split(form))]
        floats = [f"{place}={number}" for place, number in enumerate(numbers) if not isinstance(number, int)]
        return cls(tuple(number for number in numbers if isinstance(number, int)), (*parts, *floats))


class Timings(NamedTuple):
    """One swept call. A variant that refused it, or was not tried, has no time."""

    shape: Shape
    seconds: dict[int, float]  # by the variant's place in the list of variants
    default_seconds: float | None  # of what the call runs with no cache
    eligible: frozenset[int]  # the variants that this call shows fit to be predicted


class Trials(NamedTuple):
    """Timings laid flat, with an element for each timed pair of a call and a variant."""

    call: np.ndarray
    variant: np.ndarray
    loss: np.ndarray

    @classmethod
    def of(cls, calls: Sequence[Timings]) -> "Trials":
        times = [np.array(list(call.seconds.values())) for call in calls]
        return cls(
            np.repeat(np.arange(len(calls)), [len(own) for own in times]),
            np.array([variant for call in calls for variant in call.seconds]),
            np.concatenate([np.log(own / own.min()) for own in times]),
        )
