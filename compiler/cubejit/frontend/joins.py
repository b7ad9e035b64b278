"""Where paths of control meet. A name holds a value, a comptime object, or nested lists and tuples of those."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cubejit.ir.builder import builder
from cubejit.ir.nodes import Block, If, Jump, Value
from cubejit.ir.types import bool_
from cubejit.ops.casts import cast, common_type, is_number, unify

Names = dict[str, Any]


class Mismatch(TypeError):
    """What a name holds on two paths cannot be one run-time value."""


def map_leaves(function: Callable, *trees: Any) -> Any:
    first = trees[0]
    if not isinstance(first, (list, tuple)):
        return function(*trees)
    if not all(isinstance(tree, (list, tuple)) and len(tree) == len(first) for tree in trees):
        raise Mismatch("its length differs from path to path")
    items = [map_leaves(function, *group) for group in zip(*trees, strict=True)]
    return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)


def snapshot(tree: Any) -> Any:
    """A copy that later assignments to the items of its lists leave alone."""
    return map_leaves(lambda leaf: leaf, tree)


class _Path(NamedTuple):
    end: Block  # left empty until the join knows which variables to assign
    names: Names
    falls_through: bool


class Join:
    """A point that several paths reach, each with its own values for some names."""

    def __init__(self) -> None:
        self._paths: list[_Path] = []
        self.lost: dict[str, str] = {}  # the names that did not survive, and why

    def arrive(self, names: Names, falls_through: bool = False) -> None:
        """The present path ends here."""
        block = builder().block
        block.statements.append(end := Block(block))
        self._paths.append(_Path(end, names, falls_through))

    def close(self) -> Names | None:
        """Goes on from the join. None if no path reaches it."""
        if not self._paths:
            return None
        kernel, merged = builder(), {}
        statements = kernel.block.statements
        if jumping := [path for path in self._paths if not path.falls_through and path.end is not statements[-1]]:
            kernel.computed.clear()  # a jump may pass over any of it
        for name in dict.fromkeys(name for path in self._paths for name in path.names):
            try:
                if not all(name in path.names for path in self._paths):
                    raise Mismatch("it is not assigned on every path to here")
                merged[name] = map_leaves(self._merge, *(path.names[name] for path in self._paths))
            except Mismatch as error:
                self.lost[name] = str(error)
        if jumping:
            statements.append(label := kernel.label())
            for path in jumping:
                path.end.statements.append(Jump(label))
        return merged

    def _merge(self, *leaves: Any) -> Any:
        kernel, first = builder(), leaves[0]
        if all(_same(first, leaf) for leaf in leaves) and (not isinstance(first, Value) or kernel.block.sees(first)):
            return first
        try:
            variable = kernel.variable(common_type(*leaves))
        except TypeError:
            raise Mismatch(f"it is {' or '.join(dict.fromkeys(map(repr, leaves)))}, by the path taken") from None
        for path, leaf in zip(self._paths, leaves, strict=True):
            with kernel.inside(path.end):
                kernel.assign(variable, cast(leaf, variable.type))
        return variable


class Carried:
    """The names that one round of a run-time loop hands to the next. Their numbers become variables."""

    def __init__(self, names: Names) -> None:
        def to_variable(leaf: Any) -> Any:
            return builder().copy(*unify(leaf)) if is_number(leaf) else leaf

        self.names = {name: map_leaves(to_variable, tree) for name, tree in names.items()}

    def hand_on(self, names: Names) -> None:
        kernel, moves = builder(), []

        def move(variable: Any, leaf: Any) -> None:
            if _same(variable, leaf):
                return
            if not (isinstance(variable, Value) and is_number(leaf) and _holds(variable, leaf)):
                raise Mismatch(f"it is {variable!r} before the loop and {leaf!r} in it")
            value = cast(leaf, variable.type)
            # A value from outside the body may be another of these variables, about to change.
            moves.append((variable, value if value.block is kernel.block else kernel.copy(value)))

        for name, tree in self.names.items():
            try:
                if name not in names:
                    raise Mismatch("it is not assigned on every path")
                map_leaves(move, tree, names[name])
            except Mismatch as error:
                raise TypeError(f"`{name}` must keep its type through the loop: {error}") from None
        for variable, value in moves:
            kernel.assign(variable, value)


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


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, (int, float, str)):
        return type(first) is type(second) and repr(first) == repr(second)
    return first is second


def _holds(variable: Value, leaf: Any) -> bool:
    """Whether the variable can take the leaf without loss."""
    type = common_type(variable, leaf)
    return type is variable.type or (type.is_bool and type.width == variable.type.width)
