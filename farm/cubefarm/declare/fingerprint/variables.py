"""Tells a constant, whose value counts, from state, which running changes and which counts by its statements."""

from typing import Any, NamedTuple

from cubefarm.declare.fingerprint.code import Code
from cubefarm.declare.fingerprint.homes import Home
from cubefarm.declare.fingerprint.syntax import Use
from cubejit import arrays

CONTAINERS = (list, dict, set)
# A value that comes from one of these differs in every process, or between a script and a module.
_VOLATILE = {"__name__", "time", "perf_counter", "monotonic", "datetime", "getpid", "random", "uuid", "id", "hash"}


class Held(NamedTuple):
    """How an object was reached."""

    label: str
    is_stated: bool = False  # the statements that made it count already
    has_data: bool = True  # else it may change as the program runs, and only the code in it counts
    by_content: bool = False  # no statement can count for it, as in a notebook
    depth: int = 0

    def inner(self, step: Any) -> "Held":
        return self._replace(label=f"{self.label}.{step}", depth=self.depth + 1)

    def unnamed(self, step: Any, value: Any) -> "Held":
        """For an item or a default argument. If it is a container, no name tells whether the code writes to it."""
        inner = self.inner(step)
        return inner._replace(has_data=False) if isinstance(value, CONTAINERS) and not self.by_content else inner


class Variable(NamedTuple):
    """A global, an attribute or a closure's cell. Whether it is state shows only once the code has been read."""

    name: str
    value: Any
    held: Held
    home: Home | None
    if_named: bool = False  # it is an attribute, and counts only if live code names it

    def is_own_state(self, code: Code) -> bool:
        """A cache or a counter that the tunable itself changes. Nothing in it counts."""
        uses = code.uses_of(self.name)
        return Use.REBOUND in uses or (self._is_mutable and Use.WRITTEN in uses)

    def may_be_state(self, code: Code) -> bool:
        """The tunable lends it to other code, or other functions change it, as those that fill a registry do."""
        if self._is_mutable and Use.LENT in code.uses_of(self.name) and not self.held.by_content:
            return True
        module = self.home.module if self.home else None
        if module is None or not (self._is_mutable or self.if_named or module.has_outer_variables):
            return False
        return (self.name, Use.WRITTEN) in module.uses

    @property
    def _is_mutable(self) -> bool:
        return isinstance(self.value, CONTAINERS) or arrays.library(self.value) is not None


def is_set(value: Any) -> bool:
    """A set asks for its own fingerprints, so its class cannot be imported here."""
    return hasattr(type(value), "forget_fingerprints")


def global_variable(code: Code, home: Home, name: str, value: Any) -> Variable | None:
    """None for a container that is imported: the module that made it knows whether it is state."""
    module = home.module if home.is_file else None
    imports = module.imports.get(name, []) if module else []
    is_from_user = any(code.homes.is_users(code.homes.target(home, each).module) for each in imports)
    if is_from_user and isinstance(value, CONTAINERS):
        return None
    statements = [module.on_import[each] for each in module.binders.get(name, [])] if module else []
    is_volatile = any(_VOLATILE.intersection(path) for statement in statements for path in statement.reads)
    # An installed package fits its constants to the machine.
    is_users = code.homes.is_users(home.name) and (is_from_user or not imports)
    has_data = callable(value) or (is_users and not is_volatile)
    return Variable(name, value, Held(name, home.is_file, has_data, by_content=not home.is_file), home)
