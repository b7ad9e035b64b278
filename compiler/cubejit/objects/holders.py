"""The Python objects that can change, each seen as slots: lists, dicts, attributes, globals and a few others."""

import gc
import operator
from array import array
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, cached_property
from types import CellType, GeneratorType, MemberDescriptorType
from typing import Any

import numpy as np

Slots = dict[Any, Any]


class Holder:
    """One object that can change, seen as slots. This class is for those that a kernel cannot change at run time."""

    can_write = False

    def __init__(self, thing: Any) -> None:
        self.thing = thing
        self.key: Hashable = id(thing)

    def __str__(self) -> str:
        return f"a {type(self.thing).__name__}"

    def read(self) -> Slots:
        thing = self.thing
        if isinstance(thing, (np.ndarray, bytearray, array)):
            return {hash(thing.tobytes() if isinstance(thing, np.ndarray) else bytes(thing)): None}
        if isinstance(thing, set):
            return {frozenset(thing): None}
        if isinstance(thing, GeneratorType):
            return {(frame.f_lasti, *map(id, frame.f_locals.values())): None} if (frame := thing.gi_frame) else {}
        return {operator.length_hint(thing): None}

    def write(self, slots: Slots) -> None:
        """Makes these its contents."""
        raise NotImplementedError

    def inside(self) -> Iterable[Any]:
        if isinstance(self.thing, GeneratorType):
            return self.thing.gi_frame.f_locals.values() if self.thing.gi_frame else ()
        return gc.get_referents(self.thing) if isinstance(self.thing, Iterator) else self.read().values()


class Items(Holder):
    """A list or a deque."""

    can_write = True

    def __str__(self) -> str:
        return "a list" if isinstance(self.thing, list) else "a deque"

    def read(self) -> Slots:
        return dict(enumerate(list.copy(self.thing) if isinstance(self.thing, list) else self.thing))

    def write(self, slots: Slots) -> None:
        plain: Any = list if isinstance(self.thing, list) else deque
        plain.clear(self.thing)
        plain.extend(self.thing, slots.values())


class Entries(Holder):
    can_write = True

    def read(self) -> Slots:
        return dict(self.thing)

    def write(self, slots: Slots) -> None:
        self.thing.clear()
        self.thing.update(slots)


class Attributes(Holder):
    """An instance, or the cell of a closure. A cached property that fills in is no change."""

    can_write = True

    def read(self) -> Slots:
        declared, cached = _attributes_of(type(self.thing))  # type: ignore[arg-type]
        slots = {name: held for name, held in getattr(self.thing, "__dict__", {}).items() if name not in cached}
        for name in declared:
            try:
                slots[name] = getattr(self.thing, name)
            except (AttributeError, ValueError):  # not assigned yet
                continue
        return slots

    def write(self, slots: Slots) -> None:
        for name in self.read().keys() - slots.keys():
            object.__delattr__(self.thing, name)
        for name, held in slots.items():
            object.__setattr__(self.thing, name, held)


class Global(Holder):
    """One name of a module or a class."""

    def __init__(self, namespace: Any, name: str, owner: Any, is_assignable: bool) -> None:
        self.thing, self.name, self.key = namespace, name, (id(owner), name, is_assignable)
        self.is_assignable = is_assignable  # whether the code that names it might assign it

    def __str__(self) -> str:
        return f"the global `{self.name}`"

    def read(self) -> Slots:
        return {self.name: self.thing[self.name]} if self.name in self.thing else {}


def is_same(first: Any, second: Any) -> bool:
    """Whether a kernel cannot tell the two apart."""
    if first is second:
        return True
    return type(first) in (int, float, str) and type(first) is type(second) and repr(first) == repr(second)


def are_same(first: Slots, second: Slots) -> bool:
    if list(first) != list(second):
        return False
    return all(map(operator.is_, first.values(), second.values())) or all(map(is_same, first.values(), second.values()))


@cache
def _attributes_of(kind: type) -> tuple[list[str], set[str]]:
    """Those that are outside an instance's __dict__, and the cached properties."""
    if kind is CellType:
        return ["cell_contents"], set()
    members = [(name, each) for base in kind.__mro__ for name, each in vars(base).items() if name != "__dict__"]
    declared = [name for name, each in members if isinstance(each, MemberDescriptorType)]
    return declared, {name for name, each in members if isinstance(each, cached_property)}
