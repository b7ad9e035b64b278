"""A set of tunables that compute one thing, called like one function."""

from typing import Any

from numpy import ndarray

from cubefarm.backends.arrays.signature import new_reader, readers, signature
from cubefarm.runtime import first_call
from cubefarm.runtime.candidate import Choice
from cubefarm.runtime.dispatch import READ_ONLY
from cubefarm.runtime.state import ServedSet
from cubejit import Unsupported


class TunableSet(ServedSet):
    """See docs/tuning.md for the options."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        seen: tuple = signature(kwargs) if kwargs else ()
        for arg in args:  # `signature`, written out for the commonest cases, since calling it would double their cost
            kind = type(arg)
            if kind is ndarray:
                seen += arg.shape, arg.strides, arg.dtype
            elif kind is int or kind is str:
                seen += kind, arg
            else:
                seen += (readers.get(kind) or new_reader(arg))(arg)
        dispatch = self.dispatches.get(seen) or first_call.new_dispatch(self, seen, args, kwargs)
        dispatch.counter.calls += 1
        guard = dispatch.guard
        if guard is not None and guard(args, kwargs):
            return dispatch.run_in_turn(args, kwargs, [])
        try:
            return dispatch.run(*args, **kwargs) if kwargs else dispatch.run(*args)
        except Unsupported as refusal:
            reason = str(refusal)
        except Exception:
            if not dispatch.excuses_failure(args, kwargs):
                raise
            reason = READ_ONLY
        return dispatch.run_in_turn(args, kwargs, [reason])

    def choice(self, /, *args: Any, **kwargs: Any) -> Choice:
        """What a call with these arguments tries first. Runs, records and tunes nothing."""
        return first_call.choice_for(self, args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Says where that choice comes from or, for a miss, what differs from the nearest entry."""
        return first_call.explanation_for(self, args, kwargs)
