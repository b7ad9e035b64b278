"""Finds the objects that can change among all that a kernel's code and values lead to."""

import dis
import os
import sys
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum
from functools import cache, cached_property, partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from cubejit.ir.types import Type
from cubejit.ir.values import Value
from cubejit.objects.holders import Attributes, Entries, Global, Holder, Items

FRAME = "__frame__"  # this name marks the globals in which the front end runs a function
_ATOMS = frozenset([int, float, bool, str, bytes, range, type(None), Type, Value])
_INSTALLED = frozenset(["site-packages", "dist-packages"])
_WRAPPERS = (staticmethod, classmethod, property, cached_property)


class Reach:
    """Walks data, the user's code and the code of the kernel's own package, but no other library's."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._kinds: dict[type, Callable[[Any], Holder] | None] = {}
        self._tuples: dict[int, tuple[tuple, list[Any]]] = {}  # the items of each that could lead anywhere
        self.outside: dict[Hashable, Holder] = {}  # what `from_code` found that the kernel itself could change

    def from_code(self, roots: Iterable[Any]) -> dict[Hashable, Holder]:
        """Everything, with the globals of each function on the way. It is slow, so a trace does it once."""
        found = self._walk(roots, self._in_code)
        self.outside = {key: each for key, each in found.items() if not isinstance(each, Global) or each.is_assignable}
        return found

    def from_data(self, roots: Iterable[Any]) -> dict[Hashable, Holder]:
        """Without the globals of functions."""
        return self._walk(roots, self._in_data)

    def _walk(self, roots: Iterable[Any], beyond: Callable[[Any], Iterable[Any]]) -> dict[Hashable, Holder]:
        found: dict[Hashable, Holder] = {}
        pending, seen = list(roots), set[int]()
        for thing in pending:
            kind = type(thing)
            if kind in _ATOMS or id(thing) in seen:
                continue
            seen.add(id(thing))
            if kind not in self._kinds:
                self._kinds[kind] = self._holder_for(kind)
            if make := self._kinds[kind]:
                holder = make(thing)
                found[holder.key] = holder
                pending += holder.inside()
            pending += beyond(thing)
        return found

    def _holder_for(self, kind: type) -> Callable[[Any], Holder] | None:
        if issubclass(kind, (tuple, type, Enum)):
            return None
        if kind is Global:
            return lambda holder: holder
        if issubclass(kind, (list, deque)):
            return Items
        if issubclass(kind, dict):
            return Entries
        if issubclass(kind, (set, np.ndarray, bytearray, array, Iterator)):
            return Holder
        is_plain = kind in (CellType, SimpleNamespace) or kind.__module__ == "argparse"
        return Attributes if is_plain or self._is_own(kind.__module__) else None

    def _in_data(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, tuple):
            if id(thing) not in self._tuples:
                items = (self._in_data(item) if isinstance(item, tuple) else [item] for item in thing)
                self._tuples[id(thing)] = thing, [each for item in items for each in item if type(each) not in _ATOMS]
            return self._tuples[id(thing)][1]
        if isinstance(thing, partial):
            return thing.func, thing.args, *thing.keywords.values()
        if isinstance(thing, (MethodType, BuiltinMethodType)):
            return thing.__self__, getattr(thing, "__func__", None)
        if not isinstance(thing, FunctionType):
            return ()
        namespace = thing.__globals__
        if _package_of(namespace.get("__name__")) == "cubejit" and FRAME not in namespace:
            return [getattr(thing, "__wrapped__", None)]
        if FRAME not in namespace and not self._is_own(namespace.get("__name__")):
            return ()
        held = [thing.__defaults__, *(thing.__kwdefaults__ or {}).values(), *(thing.__closure__ or ())]
        if FRAME in namespace:  # a lambda, whose globals are the kernel's names
            held += map(namespace.get, _names_in(thing.__code__))
        return held

    def _in_code(self, thing: Any) -> Iterator[Any]:
        yield from thing if isinstance(thing, tuple) else self._in_data(thing)
        yield type(thing)
        if isinstance(thing, _WRAPPERS):
            yield from (getattr(thing, name, None) for name in ("__func__", "fget", "func"))
        elif isinstance(thing, FunctionType) and self._is_own(thing.__globals__.get("__name__")):
            yield from self._globals_of(thing)
        elif isinstance(thing, type) and self._is_own(thing.__module__) and not issubclass(thing, Enum):
            yield from thing.__bases__
            for name, held in vars(thing).items():
                if isinstance(held, (FunctionType, *_WRAPPERS)):
                    yield held
                elif not name.startswith(("__", "_field", "_abc")) and not hasattr(held, "__get__"):
                    yield Global(vars(thing), name, thing, is_assignable=True)

    def _globals_of(self, function: FunctionType) -> Iterator[Global]:
        names, namespace = _names_in(function.__code__), function.__globals__
        modules = []
        for name in filter(namespace.__contains__, names):
            if isinstance(namespace[name], ModuleType):
                modules.append(namespace[name])
            elif callable(namespace[name]):
                yield Global(namespace, name, namespace, is_assignable=False)
            elif uses := _uses_of_globals(function.__code__).get(name):  # else an attribute has this name
                yield Global(namespace, name, namespace, is_assignable="STORE_GLOBAL" in uses)
        for module in modules:
            if self._is_own(module.__name__):
                for name in filter(vars(module).__contains__, names):
                    held = vars(module)[name]
                    if not isinstance(held, ModuleType):
                        yield Global(vars(module), name, module, is_assignable=not callable(held))
                    elif held not in modules:
                        modules.append(held)

    def _is_own(self, module: Any) -> bool:
        package = _package_of(module)
        if package == self._package:
            return True
        if package in ("", "cubejit") or package in sys.stdlib_module_names:
            return False
        path = getattr(sys.modules.get(module), "__file__", None) or ""
        return _INSTALLED.isdisjoint(path.split(os.sep))


def _package_of(module: Any) -> str:
    """Some extension types have no string for their module."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def _codes_in(code: CodeType) -> list[CodeType]:
    return [code, *(each for inner in code.co_consts if isinstance(inner, CodeType) for each in _codes_in(inner))]


@cache
def _names_in(code: CodeType) -> tuple[str, ...]:
    """Of globals and attributes alike."""
    return tuple(dict.fromkeys(name for each in _codes_in(code) for name in each.co_names))


@cache
def _uses_of_globals(code: CodeType) -> dict[str, set[str]]:
    uses: dict[str, set[str]] = {}
    for each in _codes_in(code):
        for instruction in dis.get_instructions(each):
            if instruction.opname.endswith("_GLOBAL"):
                uses.setdefault(instruction.argval, set()).add(instruction.opname)
    return uses
