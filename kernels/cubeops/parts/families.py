"""A family is one way to compute an operation, with the space of its configs. Each becomes a tunable."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from cubeops.parts.plans import Plan


class Family(NamedTuple):
    """`space`, `where` and `exact` are the options of `TunableSet.tunable`."""

    name: str
    plan: Callable[..., Plan]
    device: Literal["cpu", "cuda"]
    space: Any = None
    where: Callable[..., bool] | None = None
    exact: bool = False

    @property
    def options(self) -> dict[str, Any]:
        return {"name": self.name, "device": self.device, "space": self.space, "where": self.where, "exact": self.exact}
