"""Finds modules and follows imports, and tells which statements may act on the rest of the program."""

import ast
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from cubefarm.declare import packages, snapshot
from cubefarm.declare.fingerprint.modules import Module, parsed
from cubefarm.declare.fingerprint.syntax import CONSTRUCTORS, READING_METHODS, UNKNOWN, Dotted, Import, Piece

# Calls that only make a value. Any other call into an installed package may change something.
_HARMLESS_PACKAGES = {"abc", "collections", "contextlib", "cubefarm", "cubejit", "dataclasses", "enum", "functools"}
_HARMLESS_PACKAGES |= {"itertools", "math", "pathlib", "typing"}
_HARMLESS_NAMES = {"jit", "njit", "autotune", "heuristics", "vectorize", "compile", "constexpr", "Config", "Module"}
_HARMLESS_NAMES |= {"array", "arange", "empty", "full", "ones", "zeros", "dirname", "abspath", "join", "getLogger"}
_HARMLESS_BUILTINS = {"abs", "all", "any", "bool", "dict", "enumerate", "float", "frozenset", "int", "isinstance"}
_HARMLESS_BUILTINS |= {"len", "list", "max", "min", "print", "range", "reversed", "set", "sorted", "str", "sum", "zip"}
_HARMLESS_BUILTINS |= {"tuple", "object", "Exception", "ValueError", "property", "staticmethod", "classmethod"}
_MAX_HOPS = 12  # of imports and calls, which may go round in circles


class Home(NamedTuple):
    """A module in this process. A notebook's cell has a namespace, but is no file."""

    file: str
    name: str
    module: Module | None  # None if there is no source
    namespace: dict[str, Any] | None  # None if it is not loaded
    is_file: bool

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]

    def is_source_of(self, code: CodeType) -> bool:
        """A cell's text never changes. A loader that rewrites code, as pytest's does, leaves nothing to compare."""
        is_plain = self.is_file and type((self.namespace or {}).get("__loader__")) is SourceFileLoader
        return not is_plain or (self.module is not None and self.module.compiles_to(code))


class Target(NamedTuple):
    """What an import leads to: a module's name, and the attributes that follow it."""

    module: str
    path: Dotted


class Homes:
    """The modules that one fingerprint meets. `own` is the set's package, which is the user's even if installed."""

    def __init__(self, own: str) -> None:
        self._own = own
        self._named: dict[str, Home | None] = {}
        self._users: dict[str, bool] = {}

    def is_users(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package not in self._users:
            # Code that was run by `exec` or `runpy` has a name that leads to no file.
            is_unnamed = package in ("", "__main__") or not (package in sys.modules or packages.file_of(package))
            self._users[package] = package == self._own or is_unnamed or not packages.is_installed(package)
        return self._users[package]

    def named(self, name: str) -> Home | None:
        if name not in self._named:
            namespace = getattr(sys.modules.get(name), "__dict__", None)
            file = packages.file_of(name)
            self._named[name] = _home(file or "", name, namespace) if file or namespace else None
        return self._named[name]

    def running(self, namespace: dict[str, Any], file: str) -> Home:
        """Of code that says which file it was compiled from."""
        return _home(file, name_of(namespace), namespace)

    def unloaded(self, file: str, name: str) -> Home:
        return _home(file, name, None)

    def imported(self, home: Home, statement: Import) -> Iterator[str]:
        """The modules that a statement runs, outermost first."""
        parts = self.target(home, statement).module.split(".")
        if statement.member is None:
            parts = statement.module.split(".")
        elif packages.file_of(".".join([*parts, statement.member])):
            parts.append(statement.member)
        return (".".join(parts[: count + 1]) for count in range(len(parts)))

    def target(self, home: Home, statement: Import) -> Target:
        if statement.member is None:
            is_renamed = statement.name != statement.module.partition(".")[0]
            return Target(statement.module if is_renamed else statement.name, ())
        package = home.name if Path(home.file).name == "__init__.py" else home.name.rpartition(".")[0]
        try:
            module = resolve_name(statement.module, package)
        except ImportError:  # then the statement fails too
            module = statement.module.lstrip(".")
        return Target(module, () if statement.member == "*" else (statement.member,))

    def acting_statements(self, home: Home) -> Iterator[ast.stmt]:
        """Those that may do more on import than give a name its value."""
        if home.module is None:
            return
        for statement, piece in home.module.on_import.items():
            is_assignment = isinstance(statement, (ast.Assign, ast.AnnAssign)) and bool(piece.binds)
            makes_space = is_assignment and piece.binds <= home.module.named_in_spaces
            if not makes_space and not self._is_harmless(home, piece, 0):
                yield statement

    def _is_harmless(self, home: Home, piece: Piece, hops: int) -> bool:
        return not piece.stores and all(self._is_harmless_call(home, path, hops + 1) for path in piece.calls)

    def _is_harmless_call(self, home: Home, path: Dotted, hops: int) -> bool:
        first, *rest = path
        if path[-1].endswith("tunable"):
            return True
        if hops > _MAX_HOPS:
            return False
        imports = home.module.imports.get(first, []) if home.module else []
        binders = home.module.binders.get(first, []) if home.module else []
        if len(imports) == 1 and not binders:
            module, inner = self.target(home, imports[0])
            return self._is_harmless_member(module, (*inner, *rest), hops + 1)
        if rest and (inner_home := self.named(f"{home.name}.{first}")) and not binders:
            return self._is_harmless_call(inner_home, tuple(rest), hops + 1)
        if rest or first == UNKNOWN:
            return path[-1] in READING_METHODS
        if imports or not (binders and home.module):
            return not imports and first in _HARMLESS_BUILTINS
        return all(self._is_harmless_definition(home, home.module, node, hops) for node in binders)

    def _is_harmless_member(self, module: str, path: Dotted, hops: int) -> bool:
        if not path:
            return False
        if not self.is_users(module):
            return module.partition(".")[0] in _HARMLESS_PACKAGES or path[-1] in _HARMLESS_NAMES
        if len(path) > 1 and (inner := self.named(f"{module}.{path[0]}")):
            return self._is_harmless_call(inner, path[1:], hops)
        home = self.named(module)
        return home is not None and self._is_harmless_call(home, path, hops)

    def _is_harmless_definition(self, home: Home, module: Module, node: ast.stmt, hops: int) -> bool:
        """Whether calling a function, or making an instance or a subclass of a class, changes nothing."""
        if isinstance(node, ast.FunctionDef):
            return self._is_harmless(home, module.piece(node), hops)
        if not isinstance(node, ast.ClassDef):
            return False
        run = [each for each in node.body if getattr(each, "name", "") in (*CONSTRUCTORS, "__init_subclass__")]
        return all(self._is_harmless(home, piece, hops) for piece in (module.on_import[node], *map(module.piece, run)))


def name_of(namespace: dict[str, Any]) -> str:
    """The name by which a module is imported, even if it runs as a script."""
    name, file = namespace.get("__name__") or "", namespace.get("__file__")
    if name not in ("__main__", "__mp_main__") or not file:
        return name
    if spec := namespace.get("__spec__"):
        return spec.name
    return Path(file).stem


def _home(file: str, name: str, namespace: dict[str, Any] | None) -> Home:
    text = snapshot.text_of(file, namespace)
    is_file = bool(file) and (namespace is None or namespace.get("__file__") == file) and not os.path.isdir(file)
    try:
        module = None if text is None else parsed(text)
    except SyntaxError:  # it was broken after the import, or it is a cell that its shell rewrote
        module = None
    return Home(file, name, module, namespace, is_file)
