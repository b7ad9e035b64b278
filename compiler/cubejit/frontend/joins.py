"""Where paths of control meet. Numbers that differ by the path become variables, in names and inside objects alike."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cubejit.frontend.lists import MergedList, Stale
from cubejit.ir.builder import builder
from cubejit.ir.nodes import Block, If, Jump, Value
from cubejit.ir.types import bool_
from cubejit.ir.values import gives_python_float
from cubejit.objects.holders import Holder, Slots, are_same, is_same
from cubejit.ops.casts import cast, common_type, is_number

Names = dict[str, Any]


class Mismatch(TypeError):
    """What a name holds on two paths cannot be one run-time value."""


class Reshaped(TypeError):
    """An object changed under run-time control in a way that no variable can follow."""

    def __init__(self, holder: Holder, how: str = "") -> None:
        if not how:
            how = "only the numbers in it can change there, not its length or its keys"
        if not holder.can_write:
            how = "only a list, a dict or an attribute can change there"
        super().__init__(
            f"{holder} changes in a run-time branch or loop, and {how}. "
            "Make it at its full size beforehand and assign to its items, or use cubejit.local"
        )


class Watched:
    """The objects that a piece of code could change, since its names lead to them."""

    def __init__(self, roots: Iterable[Any] | None) -> None:
        """None is for code that has only one path, where nothing needs watching."""
        reach = builder().reach
        self.holders: dict[Hashable, Holder] = {} if roots is None else reach.from_data(roots) | reach.outside
        self.before = self.contents()

    @classmethod
    def behind(cls, items: Any, others: Iterable[Any] = ()) -> "Watched":
        """For code that runs through `items`. An iterator's own progress is no change then."""
        watched = cls([*others, items])
        for key, holder in builder().reach.from_data([items]).items():
            if isinstance(holder.thing, Iterator):
                del watched.holders[key]
        return watched

    def contents(self) -> dict[Hashable, Slots]:
        return {key: holder.read() for key, holder in self.holders.items()}

    def restore(self) -> None:
        """Undoes what one arm of a branch did, for the other."""
        for key, holder in self.holders.items():
            write(holder, self.before[key])


def write(holder: Holder, slots: Slots) -> None:
    if not are_same(holder.read(), slots):
        if not holder.can_write:
            raise Reshaped(holder)
        holder.write(slots)


class _Path(NamedTuple):
    end: Block  # left empty until the join knows which variables to assign
    names: Names
    contents: dict[Hashable, Slots]  # of the objects, as the path left them
    falls_through: bool


class Join:
    """A point that several paths reach, each with its own values for some names and the watched objects."""

    def __init__(self, watched: Watched) -> None:
        self.watched = watched
        self._holders = dict(watched.holders)
        self._paths: list[_Path] = []
        self._merged: dict[tuple[int, ...], Any] = {}  # by the objects' ids, so that aliases stay aliases
        self._new_lists: list[tuple[MergedList, Sequence[list]]] = []
        self.lost: dict[str, str] = {}  # the names that did not survive, and why

    def arrive(self, names: Names, falls_through: bool = False) -> None:
        """The present path ends here."""
        kernel = builder()
        kernel.block.statements.append(end := Block(kernel.block))
        contents = self.watched.contents()
        changed = (slots for key, slots in contents.items() if not are_same(slots, self.watched.before[key]))
        found = kernel.reach.from_data([*names.values(), *(item for slots in changed for item in slots.values())])
        self._holders |= found
        contents |= {key: holder.read() for key, holder in found.items() if key not in contents}
        self._paths.append(_Path(end, names, contents, falls_through))

    def close(self) -> Names | None:
        """Goes on from the join. None if no path reaches it."""
        if not self._paths:
            return None
        kernel, merged = builder(), {}
        statements = kernel.block.statements
        jumping = [path for path in self._paths if not path.falls_through and path.end is not statements[-1]]
        if jumping:
            kernel.computed.clear()  # a jump may pass over any of it
        for name in dict.fromkeys(name for path in self._paths for name in path.names):
            try:
                if not all(name in path.names for path in self._paths):
                    raise Mismatch("it is not assigned on every path to here; give it a value beforehand")
                merged[name] = self._merge([path.names[name] for path in self._paths])
            except Mismatch as error:
                self.lost[name] = str(error)
        for key, holder in self.watched.holders.items():
            try:
                self._merge_in_place(key)
            except Mismatch as error:
                raise Reshaped(holder, f"of one of its items {error}") from None
        for new, originals in self._new_lists:
            for original in originals:
                new.stand_for(original)
        if jumping:
            statements.append(label := kernel.label())
            for path in jumping:
                path.end.statements.append(Jump(label))
        return merged

    def _merge(self, items: Sequence[Any]) -> Any:
        """One item from each path."""
        first = items[0]
        is_one_object = all(is_same(first, item) for item in items)
        if is_one_object and not isinstance(first, (Value, tuple)):
            if id(first) in self._holders:
                self._merge_in_place(id(first))
            return first
        if stale := [item for item in items if type(item) is Stale]:
            return stale[0]
        if not isinstance(first, (list, tuple)):
            return first if is_one_object and builder().block.sees(first) else self._variable_for(items)
        key = tuple(map(id, items))
        if key not in self._merged:
            self._merged[key] = self._merge_sequences(items)
        return self._merged[key]

    def _merge_sequences(self, sequences: Sequence[Any]) -> Any:
        check_alike(sequences)
        columns = [
            list(path.contents[id(each)].values()) if isinstance(each, list) else each
            for path, each in zip(self._paths, sequences, strict=True)
        ]
        if len(set(map(len, columns))) > 1:
            raise Mismatch("its length differs from path to path")
        items = [self._merge(group) for group in zip(*columns, strict=True)]
        if isinstance(sequences[0], tuple):
            return tuple_like(sequences[0], items)
        self._new_lists.append((new := MergedList(items), [each for each in sequences if isinstance(each, list)]))
        return new

    def _merge_in_place(self, key: Any) -> None:
        if (key,) in self._merged:
            if isinstance(failure := self._merged[(key,)], Mismatch):
                raise failure
            return
        self._merged[(key,)] = None
        holder, versions = self._holders[key], [path.contents[key] for path in self._paths]
        before = self.watched.before.get(key)
        if before is not None and all(are_same(before, slots) for slots in versions):
            return write(holder, before)
        stale = [slots for slots in versions if any(type(item) is Stale for item in slots.values())]
        if stale:
            return write(holder, stale[0])
        if any(list(slots) != list(versions[0]) for slots in versions):
            raise Reshaped(holder)
        try:
            write(holder, {slot: self._merge([slots[slot] for slots in versions]) for slot in versions[0]})
        except Mismatch as failure:
            self._merged[(key,)] = failure
            raise

    def _variable_for(self, items: Sequence[Any]) -> Value:
        kernel = builder()
        try:
            variable = kernel.variable(common_type(*items), gives_python_float(items))
        except TypeError:
            raise Mismatch(f"it is {' or '.join(dict.fromkeys(map(repr, items)))}, by the path taken") from None
        for path, item in zip(self._paths, items, strict=True):
            with kernel.inside(path.end):
                kernel.assign(variable, cast(item, variable.type))
        return variable


def check_alike(sequences: Sequence[Any]) -> None:
    """Lists and tuples may stand for each other, but two kinds of NamedTuple may not."""
    records = {type(each) for each in sequences if hasattr(each, "_fields")}
    if len(records) > 1 or not all(isinstance(each, (list, tuple)) for each in sequences):
        kinds = (repr(each) if is_number(each) else f"a {type(each).__name__}" for each in sequences)
        raise Mismatch(f"it is {' or '.join(dict.fromkeys(kinds))}, by the path taken")


def tuple_like(model: tuple, items: list[Any]) -> tuple:
    if all(item is held for item, held in zip(items, model, strict=True)):
        return model
    return model._make(items) if hasattr(model, "_make") else type(model)(items)


def branch(condition: Value) -> If:
    if condition.type.width > 1:
        raise TypeError(f"a branch needs one bool, not {condition.type}; cubejit.select chooses lane by lane")
    kernel = builder()
    statement = If(kernel.copy(bool_(condition)), Block(kernel.block), Block(kernel.block))
    kernel.block.statements.append(statement)
    return statement


def close_result(join: Join) -> Any:
    """The one value, named "result", that every path brought."""
    names = join.close() or {"result": None}
    if join.lost:
        raise TypeError(f"the result must have one type: {join.lost['result']}")
    return names["result"]
