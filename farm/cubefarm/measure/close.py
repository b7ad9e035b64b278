"""Tolerances that a user sets."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Close:
    rtol: float | None
    atol: float | None
    allow_zero: bool

    def __call__(self, got: Any, want: Any) -> bool:
        from cubefarm.measure.answer import Answer

        return Answer(want, [], self.rtol, self.atol).difference(got) is None


def close(rtol: float | None = None, atol: float | None = None, *, allow_zero: bool = False) -> Close:
    """A `compare` that needs |got - want| <= atol + rtol * |want| in each element.

    Without `atol`, it is `rtol` times the answer's own size. With neither, the default tolerance applies.
    `allow_zero` says that an answer of all zeros is a real one.
    """
    if (rtol or 0) < 0 or (atol or 0) < 0:
        raise ValueError(f"tolerances cannot be negative: rtol={rtol}, atol={atol}")
    return Close(rtol, atol, allow_zero)
