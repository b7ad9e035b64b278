"""A set of tunables that compute one thing, called like one function."""

from typing import Any

from numpy import ndarray

from cubefarm.calls.signature import signature
from cubefarm.declare.declaration import Declaration
from cubefarm.runtime import state as active
from cubefarm.runtime.dispatch import Choice, Dispatch
from cubejit import Unsupported


class TunableSet(Declaration):
    """See docs/tuning.md for the options."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        seen: tuple = signature(kwargs) if kwargs else ()
        for arg in args:  # the commonest cases of `signature`, without the cost of calling it
            if (kind := type(arg)) is ndarray:
                seen += arg.shape, arg.strides, arg.dtype
            else:
                seen += (kind, arg) if kind is int or kind is str else signature(arg)
        route = self.routes.get(seen) or active.route(self, seen, args, kwargs)
        route.tally.calls += 1
        try:
            return route.run(*args, **kwargs)
        except Unsupported as refusal:
            reason = str(refusal)
        return route.fall_back(args, kwargs, [reason])

    def choice(self, /, *args: Any, **kwargs: Any) -> Choice:
        """What a call with these arguments tries first. Runs, records and tunes nothing."""
        return active.peek(self, args, kwargs)

    def fingerprint(self, tunable: str) -> str:
        if tunable not in self._fingerprints:
            from cubefarm.declare.fingerprint.reach import reach

            self._fingerprints[tunable] = reach(self, self.tunables[tunable]).fingerprint
        return self._fingerprints[tunable]

    def _changed(self) -> None:
        self.routes: dict[tuple, Dispatch] = {}  # by signature
        self._fingerprints: dict[str, str] = {}
        active.register(self)
