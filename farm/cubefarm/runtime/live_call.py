"""An application's call, as the cache names it."""

from dataclasses import dataclass
from typing import Any

from cubefarm.backends import backend_named
from cubefarm.backends.arrays import arrays_in, library_for
from cubefarm.backends.arrays.describe import describe, place_of
from cubefarm.backends.base import Backend
from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call
from cubefarm.declare.binding import Respelling
from cubefarm.declare.declaration import Declaration


@dataclass
class LiveCall:
    """All that is settled when a signature is first seen. It keeps none of the call's arrays."""

    call: Call  # in the set's one spelling, and named after the set
    backend: Backend
    ordinal: int | None  # of its accelerator
    obstacle: str | None  # why no tuned choice may serve it, whatever the cache holds
    respell: Respelling | None  # from the caller's spelling
    key: str | None = None

    @classmethod
    def of(cls, op: Declaration, args: tuple, kwargs: dict[str, Any]) -> "LiveCall":
        arrays = arrays_in((args, kwargs))
        kind, ordinal = place_of(arrays)
        obstacle = next(filter(None, (library_for(array).obstacle(array) for array in arrays)), None)
        respell = op.binding.respelling(args, kwargs)
        call = describe(op.name, *(respell(args, kwargs) if respell else (args, kwargs)))
        return cls(call, backend_named(kind), ordinal, obstacle, respell)

    def device(self) -> Device:
        """Raises MissingToolchain if its driver cannot be asked."""
        return self.backend.identify(self.ordinal)

    @property
    def unwritable(self) -> str | None:
        """Why a sweep could not make this call."""
        if objects := self.call.objects:
            return f"the call notation has no way to write a {objects[0].class_name}"
        if subclasses := [name for name in (self.call.library or "").split("/") if "." in name]:
            return f"a sweep cannot make a {subclasses[0]}"
        return None

    def __str__(self) -> str:
        return f"{self.call.op}({self.call.arguments})"
