"""One spelling for each call of a set, however its caller passes the arguments."""

import inspect
from collections.abc import Callable, Collection, Iterable
from inspect import Parameter
from itertools import takewhile
from typing import Any

from cubefarm.calls.spec import LITERALS, Arguments

Respelling = Callable[[tuple, dict[str, Any]], Arguments]


class Binding:
    """Passes by position what every function of the set takes so, and leaves out what equals their common default."""

    def __init__(self, functions: Iterable[tuple[Callable, Collection[str]]]) -> None:
        """Each function comes with the names of its config. The first that names its parameters names the set's."""
        takers = [_Taker(function, config) for function, config in functions]
        names = next((taker.positional for taker in takers if taker.positional), [])
        self.positional: list[str] = []
        for place, name in enumerate(names):
            if not all(taker.takes_at(name, place) for taker in takers):
                break
            self.positional.append(name)
        self._defaults: dict[str, Any] = {}
        for name in {name for taker in takers for name in taker.named}:
            position = self.positional.index(name) if name in self.positional else None
            first, *others = [found.default for taker in takers if (found := taker.parameter_for(name, position))]
            if type(first) in LITERALS and all(_same_literal(first, other) for other in others):
                self._defaults[name] = first

    def canonical(self, args: tuple, kwargs: dict[str, Any]) -> Arguments:
        values, named = list(args), dict(kwargs)
        for name in self.positional[len(args) :]:
            if name not in named and name not in self._defaults:
                break
            values.append(named.pop(name) if name in named else self._defaults[name])
        while 0 < len(values) <= len(self.positional) and self._is_default(
            self.positional[len(values) - 1], values[-1]
        ):
            values.pop()
        return tuple(values), {name: named[name] for name in sorted(named) if not self._is_default(name, named[name])}

    def respelling(self, args: tuple, kwargs: dict[str, Any]) -> Respelling | None:
        """A quick `canonical` for calls with the same names and literals. None if it would change nothing."""
        new_args, new_kwargs = self.canonical(args, kwargs)
        if len(new_args) == len(args) and list(new_kwargs) == list(kwargs):
            return None
        count, kept = len(new_args), list(new_kwargs)
        moved = [(name, self._defaults.get(name)) for name in self.positional[len(args) : count]]

        def respell(args: tuple, kwargs: dict[str, Any]) -> Arguments:
            by_position = [kwargs.get(name, default) for name, default in moved]
            return (*args[:count], *by_position), {name: kwargs[name] for name in kept}

        return respell

    def _is_default(self, name: str, value: Any) -> bool:
        return name in self._defaults and _same_literal(self._defaults[name], value)


class _Taker:
    """The parameters through which one function takes a call's arguments."""

    def __init__(self, function: Callable, config: Collection[str]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (ValueError, TypeError):  # some built-ins do not say
            parameters = [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
        kinds = {parameter.kind for parameter in parameters}
        leading = takewhile(lambda p: p.kind <= Parameter.POSITIONAL_OR_KEYWORD and p.name not in config, parameters)
        self.positional = [parameter.name for parameter in leading]
        self._takes_any_keyword = Parameter.VAR_KEYWORD in kinds
        self._takes_more = Parameter.VAR_POSITIONAL in kinds
        variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
        self.named = {p.name: p for p in parameters if p.kind not in variadic and p.name not in config}

    def takes_at(self, name: str, place: int) -> bool:
        """Whether it loses nothing if this argument comes in this place, and not by name."""
        if name in self.named:
            return self.positional[place : place + 1] == [name]
        return place < len(self.positional) or self._takes_more or not self._takes_any_keyword

    def parameter_for(self, name: str, place: int | None) -> Parameter | None:
        if place is not None and place < len(self.positional):
            return self.named[self.positional[place]]
        return self.named.get(name)


def _same_literal(literal: Any, value: Any) -> bool:
    return type(value) is type(literal) and value == literal
