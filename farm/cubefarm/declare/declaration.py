"""What a user says about a set: its options and its tunables. Which of them serves a call is not decided here."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Never

from cubefarm.backends.arrays import require_known
from cubefarm.calls.keys import stable_text
from cubefarm.declare import snapshot
from cubefarm.declare.binding import Binding
from cubefarm.declare.fingerprint.result import Reach
from cubefarm.declare.tunable import Predicates, SpaceDescription, Tunable, Variant, refuse_options
from cubejit import Unsupported

MOST_ALIGNMENT = 4096


class Declaration:
    """The base of TunableSet. See docs/tuning.md for the options."""

    allows_every_variant = False  # on any call, with no checks but a trial's: so does a Triton autotuner's author
    _binding: Binding | None
    _reaches: dict[str, Reach]
    _metrics_fingerprint: str | None

    def __init__(
        self,
        name: str,
        key: Callable | None = None,
        reference: Callable | None = None,
        compare: Callable | None = None,
        inputs: Callable | None = None,
        arrays: str | None = None,
        *,
        alignment: int = 1,
        any_shape: bool = False,
        unwraps: bool = False,
        metrics: Mapping[str, Callable] | None = None,
        **misspelt: Never,
    ) -> None:
        refuse_options(type(self), misspelt)
        if arrays is not None:
            require_known(arrays)
        if type(alignment) is not int or alignment.bit_count() != 1 or not 0 < alignment <= MOST_ALIGNMENT:
            raise ValueError(f"alignment must be a power of two up to {MOST_ALIGNMENT} bytes, not {alignment!r}")
        _require_metrics(metrics)
        self.name = name
        self.key = key
        self.reference = reference
        self.compare = compare
        self.inputs = inputs
        self.arrays = arrays
        self.alignment = alignment
        self.any_shape = any_shape
        self.unwraps = unwraps
        self.metrics = dict(metrics or {})
        self.tunables: dict[str, Tunable] = {}
        self.module: str = sys._getframe(1).f_globals.get("__name__", "__main__")
        self.origin = snapshot.origin()
        self._changed()

    def tunable(
        self,
        function: Callable | None = None,
        *,
        name: str | None = None,
        space: SpaceDescription | None = None,
        where: Predicates | None = None,
        default: Mapping[str, Any] | None = None,
        device: str | None = None,
        depends: Sequence = (),
        plans: bool = False,
        exact: bool = False,
        **misspelt: Never,
    ) -> Any:
        """A decorator, bare or with options, that adds a function to the set and returns it unchanged."""
        refuse_options(self.tunable, misspelt)

        def add(function: Callable) -> Callable:
            known_as = name or getattr(function, "__name__", "<unnamed>")
            tunable = Tunable(function, known_as, space, where, default, device, depends, plans, exact)
            earlier = self.tunables.get(known_as)
            if known_as == "<unnamed>" or (earlier and not tunable.replaces(earlier)):
                raise ValueError(f"each tunable of {self.name} needs a name of its own, not {known_as}: pass name=")
            self.tunables[known_as] = tunable
            self._changed()
            return function

        return add if function is None else add(function)

    def defaults(self, kind: str) -> list[Variant]:
        """What an untuned call tries on this kind of device, in order."""
        return [Variant(tunable.name, tunable.default) for tunable in self.tunables_for(kind)]

    def tunables_for(self, kind: str) -> list[Tunable]:
        return [tunable for tunable in self.tunables.values() if tunable.device in (None, kind)]

    def is_default(self, variant: Variant, kind: str) -> bool:
        """Whether an untuned call tries this variant first."""
        first = self.tunables_for(kind)[:1]
        return bool(first) and first[0].name == variant.tunable and first[0].default == variant.config

    @property
    def binding(self) -> Binding:
        if not self._binding:
            takers = [(tunable.function, tunable.parameter_names()) for tunable in self.tunables.values()]
            self._binding = Binding([*takers, *((other, []) for other in (self.reference, self.key) if other)])
        return self._binding

    def key_text(self, args: tuple, kwargs: dict[str, Any]) -> str | None:
        return stable_text(self.key(*args, **kwargs)) if self.key else None

    def fingerprint(self, tunable: str) -> str:
        return self.reach(tunable).fingerprint

    def reach(self, tunable: str) -> Reach:
        if tunable not in self._reaches:
            from cubefarm.declare.fingerprint.reach import reach

            self._reaches[tunable] = reach(self, self.tunables[tunable])
        return self._reaches[tunable]

    def metrics_fingerprint(self) -> str:
        """Empty with no metrics. It is apart from the tunables', since a metric decides nothing that runs."""
        if self.metrics and not self._metrics_fingerprint:
            from cubefarm.declare.fingerprint.reach import fingerprint_of

            self._metrics_fingerprint = fingerprint_of(tuple(self.metrics), *self.metrics.values()).fingerprint
        return self._metrics_fingerprint or ""

    def forget_fingerprints(self) -> None:
        """A notebook may have defined a helper again since they were worked out."""
        self._reaches = {}
        self._metrics_fingerprint = None

    def has(self, variant: Variant) -> bool:
        return variant.tunable in self.tunables and self.tunables[variant.tunable].allows(variant.config)

    def bound(self, variant: Variant) -> Callable:
        return self.tunables[variant.tunable].bound(variant.config)

    def run_untuned(self, kind: str, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the first default variant that accepts the call."""
        for tunable in self.tunables_for(kind):
            with suppress(Unsupported):
                return tunable.bound(tunable.default)(*args, **kwargs)
        raise Unsupported(f"no tunable of {self.name} accepts this call")

    def _changed(self) -> None:
        """It was made, or given a tunable."""
        self._binding = None
        self.forget_fingerprints()

    def __repr__(self) -> str:
        return f"<TunableSet {self.name}: {', '.join(self.tunables)}>"


def _require_metrics(metrics: Any) -> None:
    if metrics is None:
        return
    if not isinstance(metrics, Mapping) or not all(type(name) is str and callable(metrics[name]) for name in metrics):
        raise ValueError('metrics must be a dict of names and functions, such as {"GB/s": lambda seconds, x: ...}')
