"""The variants that a call tries, in order."""

from collections.abc import Callable
from ctypes import c_size_t
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy import ndarray

from cubefarm.calls.spec import leaves
from cubefarm.declare.tunable import Planned, Variant
from cubefarm.space import Config
from cubejit import Unsupported, arrays
from cubejit.cpu import host

if TYPE_CHECKING:
    from cubefarm.runtime.tunable_set import TunableSet

_word_at = c_size_t.from_address


class Choice(NamedTuple):
    tunable: str
    config: Config
    tuned: bool


class Candidate(NamedTuple):
    variant: Variant
    tuned: bool = False
    threads: int = 0  # that it was timed on; 0 for as many as there are
    alignment: int = 1

    def choice(self, tunables: "TunableSet") -> Choice:
        name, config = self.variant
        return Choice(name, tunables.tunables[name].real_config(config), self.tuned)

    def bound(self, tunables: "TunableSet") -> Callable:
        run = tunables.bound(self.variant)
        if self.threads not in (0, host.available_threads()):
            run = _on_fewer_threads(run, self.threads)
        return _only_if_aligned(run, self.alignment) if self.alignment > 1 else run


def _on_fewer_threads(run: Callable, threads: int) -> Callable:
    limit, restore = host.thread_limit.set, host.thread_limit.reset

    def limited(*args: Any, **kwargs: Any) -> Any:
        token = limit(threads)
        try:
            return run(*args, **kwargs)
        finally:
            restore(token)

    return limited


def _only_if_aligned(run: Callable, alignment: int) -> Callable:
    def checked(*args: Any, **kwargs: Any) -> Any:
        for arg in (*args, *kwargs.values()):
            # An ndarray's address follows its object header. Asking NumPy for it takes ten times as long.
            bits = _word_at(id(arg) + object.__basicsize__).value if type(arg) is ndarray else _address_bits(arg)
            if bits % alignment:
                raise Unsupported(f"it was verified on arrays aligned to {alignment} bytes")
        return run(*args, **kwargs)

    return checked


def _address_bits(value: Any) -> int:
    return reduce(or_, map(arrays.pointer, filter(arrays.library, leaves(value))), 0)


class Tally:
    __slots__ = ("calls",)

    def __init__(self) -> None:
        self.calls = 0


class Dispatch:
    __slots__ = ("_name", "_runs", "on_untuned", "run", "steps", "tally")

    def __init__(self, tunables: "TunableSet", steps: list[Candidate], tally: Tally) -> None:
        self._name, self.steps, self.tally = tunables.name, steps, tally
        self._runs = [step.bound(tunables) for step in steps]
        self.run: Callable = self._first_run if isinstance(self._runs[0], Planned) else self._runs[0]
        self.on_untuned: Callable[[], None] | None = None  # when every tuned step has refused

    def _first_run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Later calls go straight to the plan."""
        planned: Any = self._runs[0]
        result = planned(*args, **kwargs)
        self.run = planned.run
        return result

    def fall_back(self, args: tuple, kwargs: dict[str, Any], reasons: list[str]) -> Any:
        """`reasons` are why the first steps refused."""
        for run in self._runs[len(reasons) :]:
            if self.on_untuned and self.steps[len(reasons) - 1].tuned > self.steps[len(reasons)].tuned:
                self.on_untuned()
            try:
                return run(*args, **kwargs)
            except Unsupported as refusal:
                reasons.append(str(refusal))
        lines = "".join(f"\n  {step.variant}: {why}" for step, why in zip(self.steps, reasons, strict=True))
        raise Unsupported(f"no tunable of {self._name} accepts this call:{lines}")
