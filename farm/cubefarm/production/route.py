"""The variants that a call tries, in order."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from cubefarm.space import Config
from cubefarm.tunable import Variant
from cubejit import Unsupported
from cubejit.cpu import host

if TYPE_CHECKING:
    from cubefarm.tunable_set import TunableSet


class Choice(NamedTuple):
    tunable: str
    config: Config
    tuned: bool


class Step(NamedTuple):
    variant: Variant
    tuned: bool = False
    threads: int = 0  # that it was timed on; 0 for as many as there are

    def choice(self, tunables: "TunableSet") -> Choice:
        name, config = self.variant
        return Choice(name, tunables.tunables[name].real_config(config), self.tuned)

    def bound(self, tunables: "TunableSet") -> Callable:
        run = tunables.tunables[self.variant.tunable].bound(self.variant.config)
        if self.threads in (0, host.available_threads()):
            return run
        threads, limit, restore = self.threads, host.thread_limit.set, host.thread_limit.reset

        def on_fewer_threads(*args: Any, **kwargs: Any) -> Any:
            token = limit(threads)
            try:
                return run(*args, **kwargs)
            finally:
                restore(token)

        return on_fewer_threads


class Tally:
    __slots__ = ("calls",)

    def __init__(self) -> None:
        self.calls = 0


class Route:
    __slots__ = ("_name", "_runs", "run", "steps", "tally")

    def __init__(self, tunables: "TunableSet", steps: list[Step], tally: Tally) -> None:
        self._name, self.steps, self.tally = tunables.name, steps, tally
        self._runs = [step.bound(tunables) for step in steps]
        self.run = self._runs[0]

    def fall_back(self, args: tuple, kwargs: dict[str, Any], reasons: list[str]) -> Any:
        """`reasons` are why the first steps refused."""
        for run in self._runs[len(reasons) :]:
            try:
                return run(*args, **kwargs)
            except Unsupported as refusal:
                reasons.append(str(refusal))
        lines = "".join(f"\n  {step.variant}: {why}" for step, why in zip(self.steps, reasons, strict=True))
        raise Unsupported(f"no tunable of {self._name} accepts this call:{lines}")


def untuned(tunables: "TunableSet", kind: str) -> Callable:
    """Runs the first default variant that accepts a call."""
    route = Route(tunables, list(map(Step, tunables.defaults(kind))), Tally())
    return lambda *args, **kwargs: route.fall_back(args, kwargs, [])
