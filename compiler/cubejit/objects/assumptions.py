"""The globals and other Python objects that a kernel's compiled code took as constants."""

import sys
from collections.abc import Hashable
from operator import getitem, is_
from typing import Any

from cubejit.objects.holders import Attributes, Entries, Holder, Items, Slots, are_same

# A larger object is compared only before a compile.
_MOST_QUICK_SLOTS, _MOST_QUICK_BYTES = 256, 4096


class Assumptions:
    """What each object held when the kernel was last traced."""

    def __init__(self) -> None:
        self._held: dict[Hashable, tuple[Holder, Slots]] = {}
        self._is_broken = False
        self._quick: tuple[list[Any], list[Any], list[Any]] = [], [], []  # containers, keys and what they held
        self._small: list[tuple[Holder, Slots]] = []  # these can also grow, or have no keys

    def update(self, holders: dict[Hashable, Holder]) -> None:
        """Call it after a trace, with what that read. It may itself have changed what earlier traces read."""
        holders = {key: holder for key, (holder, _) in self._held.items()} | holders
        self._held = {key: (holder, holder.read()) for key, holder in holders.items()}
        containers, keys, items, small = list[Any](), list[Any](), list[Any](), []
        for holder, slots in self._held.values():
            if len(slots) > _MOST_QUICK_SLOTS:
                continue
            if type(holder) in (Holder, Items, Entries):
                if getattr(holder.thing, "nbytes", sys.getsizeof(holder.thing)) <= _MOST_QUICK_BYTES:
                    small.append((holder, slots))
            else:
                container = _ByAttribute(holder.thing) if isinstance(holder, Attributes) else holder.thing
                containers += [container] * len(slots)
                keys += slots
                items += slots.values()
        self._quick, self._small = (containers, keys, items), small

    def seem_to_hold(self) -> bool:
        """Quick enough for each launch, since it passes over large objects."""
        containers, keys, items = self._quick
        try:
            if self._is_broken or (keys and not all(map(is_, map(getitem, containers, keys), items))):
                return False
        except (LookupError, AttributeError, ValueError):
            return False
        return not self._small or all(are_same(holder.read(), slots) for holder, slots in self._small)

    def broken(self) -> Holder | None:
        """An object that has changed in any way."""
        for holder, slots in self._held.values():
            if not are_same(holder.read(), slots):
                self._is_broken = True
                return holder
        return None


class _ByAttribute:
    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __getitem__(self, name: str) -> Any:
        return getattr(self._thing, name)
