"""Follows a tunable's globals and closure, up to the boundary of installed packages."""

import ast
import dataclasses
import dis
import enum
import os
import sys
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from cubefarm.calls.spec import LITERALS, is_dtype, leaves
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.fingerprint import files
from cubefarm.declare.fingerprint.syntax import Module, dotted_names, module_at, normalised
from cubefarm.declare.tunable import Tunable
from cubejit import Source, arrays
from cubejit.program import CALLING_CONVENTION, digest_of

_MAX_DEPTH = 60
_MUTABLE = (list, dict, set)
_CONSTANT = (*LITERALS, tuple, frozenset, os.PathLike, np.generic, enum.Enum)


class Reach(NamedTuple):
    fingerprint: str
    files: frozenset[Path]  # that are not imported with the set's module


def reach(tunables: Declaration, tunable: Tunable) -> Reach:
    walk = _Walk(tunables)
    walk.value(
        [CALLING_CONVENTION, tunables.arrays, tunables.reference, tunables.key, tunables.compare, tunables.inputs]
    )
    if not tunables.reference:  # then the default variant is the reference
        walk.tunable(next(t for t in tunables.tunables.values() if t.device in (None, tunable.device) or t is tunable))
    walk.tunable(tunable)
    walk.contents(walk.named.found())
    return Reach(digest_of("\n".join(walk.facts).encode(errors="surrogateescape"))[:16], frozenset(walk.files))


class _Walk:
    def __init__(self, tunables: Declaration) -> None:
        self.facts: list[str] = []
        self.files: set[Path] = set()
        self.named = files.NamedSources()
        self._package = tunables.module.partition(".")[0]
        self._seen: dict[Any, Any] = {id(tunables): tunables}  # holding each keeps its id from being reused
        self._depth = 0
        self._home = tunables.module
        self._opaque = False  # an array or a mutable default was met, and what holds it has yet to be named

    def tunable(self, tunable: Tunable) -> None:
        self.value([tunable.function, tunable.code_in_space()])
        self.facts += ["exact"] * tunable.exact
        for dependency in tunable.depends:
            if isinstance(dependency, (str, os.PathLike)) and os.path.isfile(dependency):
                self.contents(files.with_headers(Path(dependency), []))
            elif isinstance(dependency, os.PathLike):
                raise ValueError(f"tunable {tunable.name} depends on {dependency}, which is not a file")
            elif isinstance(dependency, ModuleType):
                self.value(getattr(dependency, "__version__", None))
                self._whole_module(dependency.__name__)
            elif isinstance(dependency, FunctionType):
                self._function(dependency)
            else:
                self.value(dependency.tobytes() if isinstance(dependency, np.ndarray) else dependency)

    def contents(self, found: dict[Path, bytes]) -> None:
        self.files.update(found)
        self.facts += files.digests(found)

    def value(self, value: Any) -> None:
        if self._depth < _MAX_DEPTH:
            self._depth += 1
            self._value(value)
            self._depth -= 1

    def _value(self, value: Any) -> None:
        if isinstance(value, (str, os.PathLike)):
            self.named.add(str(value))
            if isinstance(value, str) and not (os.path.isabs(value) and len(value) > 1):
                self.facts.append(ascii(value))
        elif type(value) in LITERALS or isinstance(value, (range, slice)):
            self.facts.append(ascii(value))
        elif isinstance(value, (np.generic, enum.Enum)) or is_dtype(value):
            self.facts.append(f"{type(value).__name__} {value.value if isinstance(value, enum.Enum) else value}")
        elif isinstance(value, (tuple, frozenset)):
            self._container(value)
        elif not self._first_visit(id(value), value):
            pass
        elif isinstance(value, _MUTABLE):
            self._container(value)
        else:
            outer, self._opaque = self._opaque, False
            self._object(value)
            self._opaque = (self._opaque and not self._makers(value)) or outer

    def _makers(self, holder: Any) -> bool:
        """Running may alter what it holds, so that counts by the statements which made it. False if it has no name."""
        code = holder
        while isinstance(code, partial):
            code = code.func
        if self._is_inside(type(code).__module__):
            code = type(code)
        elif not callable(code):
            return False
        name = getattr(code, "__qualname__", getattr(code, "__name__", "")).partition(".")[0]
        if isinstance(holder, FunctionType) and holder.__qualname__ == name:  # its callers have no part in making it
            name = ""
        own = getattr(code, "__code__", None)
        for origin in dict.fromkeys([getattr(code, "__module__", self._home), self._home]):
            namespace = vars(sys.modules[origin]) if origin in sys.modules and self._is_inside(origin) else {}
            if module := module_at(path := namespace.get("__file__", ""), namespace):
                for statement in module.users(name, own.co_firstlineno if own and own.co_filename == path else 0):
                    if self._first_visit(id(statement), statement):
                        self._statement(statement, namespace)
        return True

    def _container(self, container: Any) -> None:
        self.facts.append(f"{len(container)} items")
        items = container.items() if isinstance(container, dict) else container
        for item in sorted(items, key=repr) if isinstance(container, (set, frozenset)) else items:
            self.value(item)

    def _object(self, value: Any) -> None:
        if isinstance(value, Source):
            self.value([value.function, value.options])
            self.contents(value.files)
        elif isinstance(value, Declaration) and self._is_inside(value.module):
            for tunable in value.tunables.values():
                self.tunable(tunable)
        elif isinstance(value, ModuleType) and self._is_inside(value.__name__):
            self._whole_module(value.__name__)
        elif isinstance(value, FunctionType) and self._is_inside(value.__globals__.get("__name__")):
            self._function(value)
        elif isinstance(value, type) and self._is_inside(value.__module__):
            self._class(value)
        elif isinstance(value, partial):
            self.value([value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            self.value([value.__func__, value.__self__])
        elif (inner := _wrapped(value)) is not None:
            self.value(inner)
        elif isinstance(value, SimpleNamespace) or _is_record(value) or self._is_inside(type(value).__module__):
            self.value([type(value), _attributes(value)])
        elif arrays.library(value):
            self.facts.append(f"array {tuple(value.shape)}")
            self._opaque = True
        else:
            self.facts.append(f"installed {getattr(value, '__name__', None) or type(value).__name__}")

    def _function(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        module = module_at(code.co_filename, namespace)
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                cells[name] = cell.cell_contents
        non_local = _global_names(code) | cells.keys()
        if module and (node := module.function(code)):
            self._syntax(node, namespace)
            body = node.body if isinstance(node.body, list) else [node.body]
            heading = {name for part in ast.iter_child_nodes(node) if part not in body for name in dotted_names(part)}
            names = heading | {name for name in dotted_names(node) if name[0] in non_local}
        else:  # typed at a prompt
            self.facts.append(ascii([code.co_code, [c for c in code.co_consts if not isinstance(c, CodeType)]]))
            names = {(name,) for name in non_local}
        for first, *attributes in sorted(names):
            if first not in cells:
                self._global(namespace, first, attributes)
            elif not (module and first in module.changers):
                self.value(cells[first])
            else:
                self._opaque |= isinstance(cells[first], _MUTABLE) or bool(arrays.library(cells[first]))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self.value([default for default in defaults if not isinstance(default, _MUTABLE)])
        self._opaque |= any(isinstance(default, _MUTABLE) for default in defaults)

    def _class(self, kind: type) -> None:
        namespace = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
        module = module_at(namespace.get("__file__", ""), namespace)
        for node in module.classes.get(kind.__name__, []) if module else []:
            self._statement(node, namespace)

    def _global(self, namespace: dict[str, Any], name: str, attributes: list[str]) -> None:
        if name not in namespace or name.startswith("__"):
            return
        value = namespace[name]
        if isinstance(value, ModuleType) and attributes and self._is_inside(value.__name__):
            return self._global(vars(value), attributes[0], attributes[1:])
        if not self._first_visit((id(namespace), name)):
            return
        module = module_at(namespace.get("__file__", ""), namespace)
        definition = module.definition(name) if module and _may_change(module, name, value) else []
        for statement in definition:
            if isinstance(statement, ast.ImportFrom):
                self._imported(statement, name, namespace)
            else:
                self._statement(statement, namespace)
        is_state = module and definition and name in module.changers
        if not definition or (
            isinstance(value, (*_CONSTANT, *_MUTABLE)) and not is_state and not _is_import(definition)
        ):
            self.value(value)

    def _statement(self, statement: ast.stmt, namespace: dict[str, Any]) -> None:
        self._syntax(statement, namespace)
        for first, *attributes in sorted(set(dotted_names(statement))):
            self._global(namespace, first, attributes)

    def _syntax(self, node: ast.AST, namespace: dict[str, Any]) -> None:
        """A module that the code imports for itself counts whole, whether or not it has been loaded."""
        self.facts.append(normalised(node))
        self.named.add_home(namespace.get("__file__") or "./script")
        for inner in ast.walk(node):
            if isinstance(inner, ast.Constant) and isinstance(inner.value, str):
                self.named.add(inner.value)
        for name in filter(self._is_inside, files.imported_modules(node, namespace.get("__package__"))):
            self._whole_module(name)

    def _imported(self, statement: ast.ImportFrom, name: str, namespace: dict[str, Any]) -> None:
        origin = files.origin_of(statement, namespace.get("__package__"))
        original = next((alias.name for alias in statement.names if name == alias.asname), name)
        if origin in sys.modules and self._is_inside(origin):
            self._global(vars(sys.modules[origin]), original, [])
        else:
            self.value(namespace[name])

    def _whole_module(self, name: str) -> None:
        path = self._first_visit(name) and files.file_of(name)
        if path and path.endswith(".py") and (module := module_at(path)):
            self.files.add(Path(path))
            package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
            self._syntax(module.tree, {"__file__": path, "__package__": package})

    def _first_visit(self, identity: Any, value: Any = None) -> bool:
        first = identity not in self._seen
        self._seen[identity] = value
        return first

    def _is_inside(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        return package in (self._package, "__main__", "") or not files.is_installed(package)


def _may_change(module: Module, name: str, value: Any) -> bool:
    """Arrays, objects, and variables that functions change count by their definitions, since running alters them."""
    if isinstance(value, (Source, Declaration, ModuleType, FunctionType, type, partial)) or _wrapped(value) is not None:
        return False
    if name in module.changers or not isinstance(value, (*_CONSTANT, *_MUTABLE)):
        return True
    with suppress(RecursionError):
        return any(map(arrays.library, leaves(value))) or (
            isinstance(value, _MUTABLE) and _is_import(module.definition(name))
        )
    return True


def _is_import(definition: list[ast.stmt]) -> bool:
    return any(isinstance(statement, ast.ImportFrom) for statement in definition)


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _attributes(value: Any) -> dict[str, Any]:
    """Without those that its methods fill in later, nor private containers, which are usually caches."""
    later = set()
    for name, member in (item for kind in type(value).__mro__ for item in vars(kind).items()):
        if isinstance(member, cached_property):
            later.add(name)
        elif isinstance(method := getattr(member, "fget", member), FunctionType) and not name.endswith("init__"):
            later.update(step.argval for step in dis.get_instructions(method) if step.opname == "STORE_ATTR")
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    found = {name: getattr(value, name, None) for name in names if not name.startswith("__") and name not in later}
    return {name: item for name, item in found.items() if not (name.startswith("_") and isinstance(item, _MUTABLE))}


def _wrapped(value: Any) -> Any:
    """The function inside a decorator's object: a cubejit or Triton kernel, an lru_cache."""
    return getattr(value, "fn" if type(value).__module__.startswith("triton") else "__wrapped__", None)


def _global_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
