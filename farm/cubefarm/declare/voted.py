"""A set whose author vouches for every variant, but gives no reference."""

from abc import ABC, abstractmethod
from typing import Any

from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Variant


class VotedSet(Declaration, ABC):
    """Its variants write their arguments. They are judged by majority, on recorded calls alone, with no probes."""

    allows_every_variant = True
    place: str  # the file and line of its code

    @abstractmethod
    def summary(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        """By name, what a call is known by: arrays, literals and data types, and tuples of these."""

    @abstractmethod
    def variants_for(self, args: tuple, kwargs: dict[str, Any]) -> list[Variant]:
        """The space of one call. It need not lie within that of the set's one tunable."""
