"""Follows a tunable's globals and closure, up to the boundary of installed packages."""

import ast
import dataclasses
import enum
import os
import sys
from contextlib import suppress
from functools import partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from cubefarm.calls import LITERALS, is_dtype
from cubefarm.fingerprint.cpp import code_digest
from cubefarm.fingerprint.syntax import Module, dotted_names, module_at, normalised
from cubefarm.tunable import Tunable
from cubefarm.tunable_set import TunableSet
from cubejit import Source, arrays
from cubejit.includes import included_files
from cubejit.program import CALLING_CONVENTION, digest_of

_OURS = {"cubefarm", "cubejit", "cubeops"}  # installed packages, however they were installed
_CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".ptx")
_MAX_DEPTH = 60


class Reach(NamedTuple):
    fingerprint: str
    files: frozenset[Path]  # that are not imported with the set's module


def reach(tunables: TunableSet, tunable: Tunable) -> Reach:
    walk = _Walk(tunables)
    walk.value(
        [CALLING_CONVENTION, tunables.arrays, tunables.reference, tunables.key, tunables.compare, tunables.inputs]
    )
    if not tunables.reference:  # then the default variant is the reference
        first = next(t for t in tunables.tunables.values() if t.device in (None, tunable.device) or t is tunable)
        walk.tunable(first)
    walk.tunable(tunable)
    return Reach(digest_of("\n".join(walk.facts).encode(errors="surrogateescape"))[:16], frozenset(walk.files))


def is_installed(package: str) -> bool:
    if package in _OURS or package in sys.stdlib_module_names or not (path := _file_of(package)):
        return True
    return bool({"site-packages", "dist-packages"} & set(Path(path).parts))


class _Walk:
    def __init__(self, tunables: TunableSet) -> None:
        self.facts: list[str] = []
        self.files: set[Path] = set()
        self._package = tunables.module.partition(".")[0]
        self._seen: dict[Any, Any] = {id(tunables): tunables}  # holding each keeps its id from being reused
        self._depth = 0

    def tunable(self, tunable: Tunable) -> None:
        self.value([tunable.function, tunable.objects()])
        for dependency in tunable.depends:
            if isinstance(dependency, (str, os.PathLike)) and os.path.isfile(dependency):
                self._file(Path(dependency))
            elif isinstance(dependency, os.PathLike):
                raise ValueError(f"tunable {tunable.name} depends on {dependency}, which is not a file")
            elif isinstance(dependency, ModuleType):
                self.value(getattr(dependency, "__version__", None))
                self._whole_file(getattr(dependency, "__file__", None))
            elif isinstance(dependency, FunctionType):
                self._function(dependency)
            else:
                self.value(dependency)

    def value(self, value: Any) -> None:
        if self._depth < _MAX_DEPTH:
            self._depth += 1
            self._value(value)
            self._depth -= 1

    def _value(self, value: Any) -> None:
        if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value) and len(value) > 1):
            if Path(value).suffix in _CODE_SUFFIXES and os.path.isfile(value):
                self._file(Path(value))
        elif type(value) in LITERALS or isinstance(value, (range, slice)):
            self.facts.append(ascii(value))
        elif isinstance(value, (np.generic, enum.Enum)) or is_dtype(value):
            self.facts.append(f"{type(value).__name__} {value.value if isinstance(value, enum.Enum) else value}")
        elif isinstance(value, (tuple, list, set, frozenset, dict)):
            self._container(value)
        elif self._first_visit(id(value), value):
            self._object(value)

    def _container(self, container: Any) -> None:
        if isinstance(container, (list, dict)) and not self._first_visit(id(container), container):
            return
        self.facts.append(f"{len(container)} items")
        items = container.items() if isinstance(container, dict) else container
        for item in sorted(items, key=repr) if isinstance(container, (set, frozenset)) else items:
            self.value(item)

    def _object(self, value: Any) -> None:
        if isinstance(value, Source):
            self.files.update(value.files)
            self.value([value.function, value.options, [code_digest(text) for text in value.files.values()]])
        elif isinstance(value, TunableSet) and self._is_inside(value.module):
            for tunable in value.tunables.values():
                self.tunable(tunable)
        elif isinstance(value, ModuleType) and self._is_inside(value.__name__):
            self._whole_file(getattr(value, "__file__", None))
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
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            self.value([type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))])
        elif self._is_inside(type(value).__module__):
            attributes = getattr(value, "__dict__", {})
            self.value([type(value), {name: item for name, item in attributes.items() if not name.startswith("_")}])
        elif arrays.library(value):
            self.facts.append(f"array {tuple(value.shape)}")
        else:
            self.facts.append(f"installed {getattr(value, '__name__', None) or type(value).__name__}")

    def _function(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        module = module_at(code.co_filename, namespace)
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                cells[name] = cell.cell_contents
        if module and (node := module.function(code)):
            self._syntax(node, namespace)
            body = node.body if isinstance(node.body, list) else [node.body]
            heading = {name for part in ast.iter_child_nodes(node) if part not in body for name in dotted_names(part)}
            non_local = _global_names(code) | cells.keys()
            names = heading | {name for name in dotted_names(node) if name[0] in non_local}
            self._imports(node, namespace)
        else:  # typed at a prompt
            self.facts.append(ascii([code.co_code, [c for c in code.co_consts if not isinstance(c, CodeType)]]))
            names = {(name,) for name in _global_names(code) | cells.keys()}
        for first, *attributes in sorted(names):
            if first not in cells:
                self._global(namespace, first, attributes)
            elif not (module and first in module.state):
                self.value(cells[first])
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self.value([default for default in defaults if not isinstance(default, (list, dict, set))])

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
        if module and _known_by_definition(module, name, value):
            for statement in module.definition(name):
                if isinstance(statement, ast.ImportFrom):
                    self._imported(statement, name, namespace)
                else:
                    self._statement(statement, namespace)
        else:
            self.value(value)

    def _statement(self, statement: ast.stmt, namespace: dict[str, Any]) -> None:
        self._syntax(statement, namespace)
        for first, *attributes in sorted(set(dotted_names(statement))):
            self._global(namespace, first, attributes)

    def _syntax(self, node: ast.AST, namespace: dict[str, Any]) -> None:
        """With the C++ files that it names: a Source may be made where no walk of values finds it."""
        self.facts.append(normalised(node))
        for inner in ast.walk(node):
            if isinstance(inner, ast.Constant) and str(inner.value).endswith(_CODE_SUFFIXES):
                self.value(Path(namespace.get("__file__", ".")).parent / str(inner.value))

    def _imported(self, statement: ast.ImportFrom, name: str, namespace: dict[str, Any]) -> None:
        origin = _origin(statement, namespace)
        original = next(alias.name for alias in statement.names if name == (alias.asname or alias.name))
        if origin in sys.modules and self._is_inside(origin):
            self._global(vars(sys.modules[origin]), original, [])
        else:
            self.value(namespace[name])

    def _imports(self, function: ast.AST, namespace: dict[str, Any]) -> None:
        """A module that a function imports for itself counts whole, whether or not it has been loaded."""
        for node in ast.walk(function):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                origin = _origin(node, namespace)
                names = [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
            for name in filter(self._is_inside, names):
                self._whole_file(_file_of(name))

    def _whole_file(self, path: str | None) -> None:
        if path and path.endswith(".py") and (module := module_at(path)):
            self.files.add(Path(path))
            self.facts.append(normalised(module.tree))

    def _file(self, path: Path) -> None:
        content, is_code = path.read_bytes(), path.suffix in _CODE_SUFFIXES
        files = {path.absolute(): content} | (included_files(path, content, []) if is_code else {})
        self.files.update(files)
        self.facts += map(code_digest if is_code else digest_of, files.values())

    def _first_visit(self, identity: Any, value: Any = None) -> bool:
        first = identity not in self._seen
        self._seen[identity] = value
        return first

    def _is_inside(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        return package in (self._package, "__main__", "") or not is_installed(package)


def _known_by_definition(module: Module, name: str, value: Any) -> bool:
    """For what may change while the program runs: arrays, objects, and variables that functions change."""
    if isinstance(value, (Source, TunableSet, ModuleType, FunctionType, type, partial)) or _wrapped(value) is not None:
        return False
    constant = isinstance(value, (*LITERALS, tuple, list, dict, set, frozenset, os.PathLike, np.generic, enum.Enum))
    return name in module.state or (not constant and bool(module.definition(name)))


def _wrapped(value: Any) -> Any:
    """The function inside a decorator's object: a cubejit or Triton kernel, an lru_cache."""
    return getattr(value, "fn" if type(value).__module__.startswith("triton") else "__wrapped__", None)


def _global_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _origin(statement: ast.ImportFrom, namespace: dict[str, Any]) -> str:
    return resolve_name("." * statement.level + (statement.module or ""), namespace.get("__package__"))


def _file_of(module: str) -> str | None:
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return getattr(sys.modules.get(module), "__file__", None)
    return (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None
