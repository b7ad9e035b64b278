"""What one round of a run-time loop hands to the next."""

from collections.abc import Hashable, Iterable
from typing import Any

from cubejit.frontend.joins import Mismatch, Names, Reshaped, Watched, check_alike, tuple_like, write
from cubejit.frontend.lists import MergedList, Stale
from cubejit.ir.builder import builder
from cubejit.ir.nodes import Value
from cubejit.ir.values import gives_python_float
from cubejit.objects.holders import Holder, Items, are_same, is_same
from cubejit.ops.casts import cast, common_type, is_number, unify

Place = tuple[Hashable, ...]  # a name or the number of a watched object, then the indices that lead to an item


class NotCarried(TypeError):
    """A round changes a name in a way that no variable can follow."""


class Carried:
    """Turns the numbers that a loop changes into variables, and assigns those at the end of a round.

    It starts from the names that the loop assigns, and the lists whose items it plainly assigns. If a round changes
    anything else, or makes a Python number an f32, say, that is a lesson for the next trace.
    """

    def __init__(self, site: Hashable, names: Names, assigned_lists: Iterable[Any], others: Iterable[Any]) -> None:
        kernel = builder()
        self._lessons = kernel.lessons.visit(site)
        self._starts_as_python = set[Place]()
        self._copies: dict[int, tuple[MergedList, list[Any]]] = {}  # of the names' lists, with their first items
        self._variables = set[str]()
        self._leaves: list[Any] = []  # what the names hold besides numbers, lists and tuples
        self.names = {name: self._with_variables(held, (name,)) for name, held in names.items()}
        self.watched = Watched([*others, *self._leaves])
        lists = kernel.reach.from_data(each for each in assigned_lists if isinstance(each, list))
        whole = {key for key, holder in lists.items() if isinstance(holder, Items)}
        self._numbered = list(enumerate(self.watched.holders.values()))
        self._carried_slots = set[Place]()
        for number, holder in self._numbered:
            slots = holder.read()
            for position, (slot, held) in enumerate(slots.items()):
                place = number, position
                if place in self._lessons or (holder.key in whole and not kernel.reach.from_data([held])):
                    slots[slot] = self._with_variables(held, place)
                    self._carried_slots.add(place)
            write(holder, slots)
        self._at_start = self.watched.contents()
        self._moves: list[tuple[Value, Value]] = []
        self._arriving: list[tuple[MergedList, list]] = []

    def has_any_of(self, values: Iterable[Value]) -> bool:
        return any(value.name in self._variables for value in values)

    def hand_on(self, names: Names) -> None:
        for name, start in self.names.items():
            try:
                if name not in names:
                    raise Mismatch("it is not assigned on every path")
                self._move(start, names[name], (name,))
            except Mismatch as error:
                raise NotCarried(f"`{name}` must keep its type through the loop: {error}") from None
        for number, holder in self._numbered:
            self._hand_on_slots(number, holder)
        self._check_aliases()
        for variable, value in self._moves:
            builder().assign(variable, value)

    def _with_variables(self, held: Any, place: Place) -> Any:
        if isinstance(held, (list, tuple)):
            items = [self._with_variables(item, (*place, at)) for at, item in enumerate(held)]
            if isinstance(held, tuple):
                return tuple_like(held, items)
            copy = MergedList(items)
            copy.stand_for(held)
            self._copies[id(copy)] = copy, items
            return copy
        if not is_number(held):
            self._leaves.append(held)
            return held
        if type(held) in (bool, int) or gives_python_float([held]):
            self._starts_as_python.add(place)
        later = self._lessons.get(place)
        start = unify(held)[0] if later is None else cast(held, common_type(held, later))
        is_python_float = gives_python_float([held] if later is None else [held, later])
        variable = builder().variable(start.type, is_python_float)
        self._variables.add(variable.name)
        return builder().assign(variable, start)

    def _hand_on_slots(self, number: int, holder: Holder) -> None:
        before, now = self._at_start[holder.key], holder.read()
        for item in now.values():
            if type(item) is Stale and not are_same(before, now):
                raise TypeError(f"the next round of this loop could read {item!r}")
        if list(before) != list(now) or not (holder.can_write or are_same(before, now)):
            raise Reshaped(holder)
        for position, (start, end) in enumerate(zip(before.values(), now.values(), strict=True)):
            place = number, position
            if place in self._carried_slots:
                try:
                    self._move(start, end, place)
                except Mismatch as error:
                    raise Reshaped(holder, f"of one of its items {error}") from None
            elif not is_same(start, end):
                self._learn(place, None)

    def _move(self, start: Any, end: Any, place: Place) -> None:
        if isinstance(start, (list, tuple)):
            check_alike([start, end])
            firsts = self._copies[id(start)][1] if isinstance(start, list) else start
            if len(firsts) != len(end):
                raise Mismatch("its length differs from round to round")
            if isinstance(start, MergedList) and isinstance(end, list):
                self._arriving.append((start, end))
            for at, (first, last) in enumerate(zip(firsts, end, strict=True)):
                self._move(first, last, (*place, at))
        elif not is_same(start, end):
            if not (isinstance(start, Value) and is_number(end)):
                raise Mismatch(f"it is {start!r} before the loop and {end!r} in it")
            self._move_number(start, end, place)

    def _move_number(self, variable: Value, end: Any, place: Place) -> None:
        kernel, type = builder(), common_type(variable, end)
        is_python_float = gives_python_float([variable, end])
        holds_it = type is variable.type or (type.is_bool and type.width == variable.type.width)
        # As a Python float, an f64 may have been rounded to meet an f32 earlier in the round.
        if holds_it and not (variable.is_python_float and not is_python_float and type.bits == 64):
            variable.is_python_float = is_python_float
            value = cast(end, variable.type)
            # A value from outside the body may be another of these variables, about to change.
            self._moves.append((variable, value if value.block is kernel.block else kernel.copy(value)))
        elif place in self._starts_as_python:
            self._learn(place, Value(type, "", is_python_float=is_python_float))
        else:
            raise Mismatch(f"it is {variable!r} before the loop and {end!r} in it; convert one to the other's type")

    def _learn(self, place: Place, later: Value | None) -> None:
        self._lessons[place] = later
        builder().lessons.are_new = True

    def _check_aliases(self) -> None:
        """The next round has a copy for each name, so no list that two places share may change in the loop."""
        ends = [id(end) for _, end in self._arriving]
        for start, end in self._arriving:
            if start is not end and (ends.count(id(end)) > 1 or id(end) in self.watched.holders):
                numbers = [number for number, holder in self._numbered if holder.thing is end]
                is_carried = any(number in numbers for number, _ in self._carried_slots)
                if is_carried or any(copy.was_changed for copy, _ in self._copies.values()):
                    raise TypeError(
                        "a round of this loop leaves one list under two names, and the loop changes a list's items; "
                        "assign a copy, as in list(other)"
                    )
                start.stand_for(end)
