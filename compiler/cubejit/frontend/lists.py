"""A list that is one or another by the path taken. It is a copy, so it must not change behind the others' backs."""

from collections.abc import Callable, Iterable
from operator import is_
from typing import Any, NoReturn

_REMEDY = "give the name a list of its own, as in list(other), where it is assigned"


class Stale:
    """Fills a list that may or may not have been changed through a merged one. Any use of it is an error."""

    def __init__(self, by: "MergedList") -> None:
        self.by = by

    def __repr__(self) -> str:
        return "an item of a list that may have been changed through another name, by the path taken; " + _REMEDY

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"this is {self}")

    __bool__ = __index__ = __iter__ = __getitem__ = __setitem__ = __call__ = __getattr__ = _refuse
    __eq__ = __ne__ = __hash__ = _refuse


def _after(hook: Callable[[Any], None], method: Callable[..., Any]) -> Any:
    def hooked(self: list, *args: Any, **kwargs: Any) -> Any:
        hook(self)
        return method(self, *args, **kwargs)

    return hooked


class MergedList(list):
    """Stands for one of its `originals`. Once either it or one of those changes, the other can no longer be used."""

    def __init__(self, items: Iterable[Any]) -> None:
        super().__init__(items)
        self.was_changed = False
        self._originals: list[tuple[list, list]] = []  # with what each held

    def stand_for(self, original: list) -> None:
        self._originals.append((original, list.copy(original)))
        if isinstance(original, MergedList):
            self._originals += [each for each in original._originals if each[0] is not self]

    def check(self) -> None:
        for original, held in self._originals:
            now = list.copy(original)
            is_unchanged = len(now) == len(held) and all(map(is_, now, held))
            if not is_unchanged and not (now and type(now[0]) is Stale and now[0].by is self):
                raise TypeError(f"this list may be one that has changed since, by the path taken; {_REMEDY}")

    def before_a_change(self) -> None:
        self.check()
        self.was_changed = True
        for original, held in self._originals:
            if isinstance(original, MergedList):
                original.was_changed = True
            list.__setitem__(original, slice(None), [Stale(self)] * max(len(held), 1))

    __getitem__ = _after(check, list.__getitem__)
    __iter__ = _after(check, list.__iter__)
    __reversed__ = _after(check, list.__reversed__)
    __len__ = _after(check, list.__len__)
    __add__ = _after(check, list.__add__)
    __radd__ = _after(check, lambda self, other: NotImplemented)  # Python then uses the other list's own + or +=
    __mul__ = __rmul__ = _after(check, list.__mul__)
    copy = _after(check, list.copy)

    __setitem__ = _after(before_a_change, list.__setitem__)
    __delitem__ = _after(before_a_change, list.__delitem__)
    __iadd__ = _after(before_a_change, list.__iadd__)
    __imul__ = _after(before_a_change, list.__imul__)
    append = _after(before_a_change, list.append)
    extend = _after(before_a_change, list.extend)
    insert = _after(before_a_change, list.insert)
    pop = _after(before_a_change, list.pop)
    remove = _after(before_a_change, list.remove)
    clear = _after(before_a_change, list.clear)
    reverse = _after(before_a_change, list.reverse)
    sort = _after(before_a_change, list.sort)
