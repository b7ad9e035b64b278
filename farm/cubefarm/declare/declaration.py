"""What a user says about a set: its options and its tunables. Which of them serves a call is not decided here."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Never

from cubefarm.calls.keys import layout_of, stable_text
from cubefarm.calls.spec import leaves
from cubefarm.declare.tunable import SpaceDescription, Tunable, Variant, refuse_options
from cubejit import Unsupported, arrays


class Declaration:
    """The base of TunableSet. See docs/tuning.md for the options."""

    def __init__(
        self,
        name: str,
        key: Callable | None = None,
        reference: Callable | None = None,
        compare: Callable | None = None,
        inputs: Callable | None = None,
        arrays: str | None = None,
        **misspelt: Never,
    ) -> None:
        refuse_options(type(self), misspelt)
        if arrays not in (None, "numpy", "cupy", "torch"):
            raise ValueError(f'arrays must be "numpy", "cupy" or "torch", not {arrays!r}')
        self.name, self.key, self.reference, self.compare, self.inputs = name, key, reference, compare, inputs
        self.arrays = arrays
        self.tunables: dict[str, Tunable] = {}
        self.module: str = sys._getframe(1).f_globals.get("__name__", "__main__")
        self._changed()

    def tunable(
        self,
        function: Callable | None = None,
        *,
        name: str | None = None,
        space: SpaceDescription | None = None,
        where: Callable[..., Any] | None = None,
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
            if known_as == "<unnamed>" or known_as in self.tunables:
                raise ValueError(f"each tunable of {self.name} needs a name of its own, not {known_as}: pass name=")
            self.tunables[known_as] = Tunable(function, known_as, space, where, default, device, depends, plans, exact)
            self._changed()
            return function

        return add if function is None else add(function)

    def defaults(self, kind: str) -> list[Variant]:
        """What an untuned call tries on a "cpu" or "cuda" device, in order."""
        return [Variant(name, t.default) for name, t in self.tunables.items() if t.device in (None, kind)]

    def key_text(self, args: tuple, kwargs: dict[str, Any]) -> str | None:
        """The key, and the layouts of arrays that are not dense: a choice is verified on its own layouts alone."""
        if not self.key:
            return None
        layouts = [
            layout_of(leaf.shape, arrays.strides(leaf)) for leaf in leaves((args, kwargs)) if arrays.library(leaf)
        ]
        return stable_text(self.key(*args, **kwargs)) + (f" in layouts {'|'.join(layouts)}" if any(layouts) else "")

    def has(self, variant: Variant) -> bool:
        return variant.tunable in self.tunables and self.tunables[variant.tunable].allows(variant.config)

    def bound(self, variant: Variant) -> Callable:
        return self.tunables[variant.tunable].bound(variant.config)

    def run_untuned(self, kind: str, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the first default variant that accepts the call."""
        for variant in self.defaults(kind):
            with suppress(Unsupported):
                return self.bound(variant)(*args, **kwargs)
        raise Unsupported(f"no tunable of {self.name} accepts this call")

    def _changed(self) -> None:
        """It was made, or given a tunable."""

    def __repr__(self) -> str:
        return f"<TunableSet {self.name}: {', '.join(self.tunables)}>"
