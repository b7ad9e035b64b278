"""Prints the manual's table of operations: python -m cubejit.reference > docs/operations.md"""

import inspect
import pkgutil
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import groupby
from types import ModuleType
from typing import Any

from cubejit import ops
from cubejit.ir.nodes import Op

_HEAD = """\
# Operations

`python -m cubejit.reference` writes this page from the code. Each name is in `cubejit`, and
[the language's page](language.md) has the operators and the types.

An operation that the target lacks raises `Unsupported`. "Any" is sm_75 or later, and a name that ends in `a` also
stands for the `f` form. "In hardware" says where it is one instruction; others get the same result from several.
All of them run in [the simulator](simulator.md). None has run on a GPU yet.

| operation | does | CPU | GPU |
|---|---|---|---|"""


def page() -> str:
    modules = [import_module(f"{ops.__name__}.{each.name}") for each in pkgutil.iter_modules(ops.__path__)]
    every_op = [op for module in modules for op in _ops_in(vars(module).values())]
    return "\n".join([_HEAD, *(row for module in modules for row in _rows(module, every_op))]) + "\n"


def _ops_in(things: Iterable[Any]) -> Iterator[Op]:
    for thing in things:
        if isinstance(thing, Op):
            yield thing
        elif type(thing) in (dict, tuple):
            yield from _ops_in(thing.values() if isinstance(thing, dict) else thing)


def _rows(module: ModuleType, every_op: list[Op]) -> Iterator[str]:
    # What has no operation of its own needs what the least of its module needs.
    own = list(_ops_in(vars(module).values()))
    needed = [] if any(op.cpu is not None for op in own) else [op for op in own if not op.has_fallback]
    least = sorted(needed, key=lambda op: op.lowest_sm)[:1]
    bare = []
    for name, thing in _public(module):
        if summary := _summary(thing):
            named = [op for op in every_op if f"{op.name} ".startswith(f"{name} ")]
            places = _places(name, named or [op._replace(name=name) for op in least])
            yield f"| `{name}{_parameters(thing)}` | {summary} | {places} |"
        elif "." not in name:
            bare.append(f"`{name}`")
    if bare:
        yield f"| {', '.join(bare)} | {_summary(module)} | {_places(least[0].name if least else '', least)} |"


def _public(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name in getattr(module, "__all__", ()):
        yield name, (thing := getattr(module, name))
        if inspect.isclass(thing):
            methods = inspect.getmembers(thing, inspect.isfunction)
            yield from ((f"{name}.{key}", each) for key, each in methods if key in vars(thing) and key[0] != "_")


def _summary(thing: Any) -> str:
    is_documented = inspect.isfunction(thing) or inspect.isclass(thing) or inspect.ismodule(thing)
    return " ".join((thing.__doc__ or "").split()).replace("|", r"\|") if is_documented else ""


def _parameters(thing: Any) -> str:
    if inspect.isclass(thing):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"]))


def _places(name: str, named: list[Op]) -> str:
    """The last two cells."""
    if not named or any(op.cpu is not None for op in named) or all(op.has_fallback for op in named):
        in_hardware = _by_architecture(name, [op for op in named if op.lowest_sm])
        return "yes | any" + (f". In hardware: {in_hardware}" if in_hardware else "")
    return "no | " + (_by_architecture(name, [op for op in named if op.lowest_sm and not op.has_fallback]) or "any")


def _by_architecture(name: str, named: list[Op]) -> str:
    parts = []
    for architectures, group in groupby(sorted(named, key=lambda op: op.lowest_sm), lambda op: op.architectures):
        forms = ", ".join(filter(None, dict.fromkeys(op.name.removeprefix(name).strip() for op in group)))
        parts.append(f"{architectures} ({forms})" if forms else architectures)
    return "; ".join(parts)


if __name__ == "__main__":
    print(page(), end="")
