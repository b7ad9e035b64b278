"""Finds the statements that count: all of the user's reached modules, less what nothing names and nothing runs."""

import ast
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from cubefarm.declare import packages
from cubefarm.declare.fingerprint.files import Files
from cubefarm.declare.fingerprint.homes import Home, Homes
from cubefarm.declare.fingerprint.syntax import Dotted, Import, Piece, Use

_REFLECTION = {("globals",), ("eval",), ("exec",)}  # these can reach any name of their module
_IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module"}


class Code:
    """The code that counts so far.

    Code is `live` if a tunable may run it and its module is surely loaded. The values of the variables that live code
    reads go to `on_value`. Of other code only the text counts, since what it finds depends on what has run.
    """

    def __init__(self, homes: Homes, files: Files, on_value: Callable[[Home, Dotted, Any], None]) -> None:
        self.homes, self._files, self._on_value = homes, files, on_value
        self.packages: set[str] = set()  # installed ones
        self.late_packages: set[str] = set()  # those that may not be loaded, so that no kernel can be found in them
        self.words: set[str] = set()  # the attributes and strings in live code
        self.aliases: dict[str, set[str]] = defaultdict(set)  # the names under which a variable is imported
        self.tuned: set[ast.AST] = set()  # kernels whose lists of configs are a tunable's space
        self._uses: set[tuple[str, Use]] = set()
        self._setters: set[tuple[str, str]] = set()
        self._entered: list[Home] = []
        self._statements: dict[str, dict[ast.AST, str]] = defaultdict(dict)  # their digests, by file
        self._facts: set[str] = set()
        self._importers: dict[tuple[str, bool], Home] = {}  # of modules whose names are computed
        self._done: set[tuple] = set()
        self._waiting: deque[tuple[Home, ast.AST, bool]] = deque()

    def facts(self) -> Iterator[str]:
        yield from self._facts
        for digests in self._statements.values():  # the order of statements matters, but not that of files
            yield " ".join(digests[node] for node in sorted(digests, key=_position))

    def uses_of(self, name: str) -> set[Use]:
        """What live code does with a variable or an attribute. A setter that only the application calls is not live."""
        names = {name, *self.aliases.get(name, ())}
        uses = {use for use in Use if any((each, use) in self._uses for each in names)}
        setters = (method for method, attribute in self._setters if attribute == name)
        if any(method in self.words or method.startswith("__") for method in setters):
            uses.add(Use.REBOUND)
        return uses

    def enter(self, home: Home) -> None:
        """Counts what importing one of the user's modules does. Importing one of ours only defines names."""
        if not home.is_file or home.package in packages.OURS or not self.homes.is_users(home.name):
            return
        if not self._is_new("entered", home.file):
            return
        if home.module is None:  # an extension module
            self._files.add_file(Path(home.file))
            return
        self._entered.append(home)
        for statement in self.homes.acting_statements(home):
            self.count(home, statement, live=False)
        parents = [home.name[:at] for at, letter in enumerate(home.name) if letter == "."]
        imports = [each for found in home.module.imports.values() for each in found]
        for name in parents + [name for each in imports for name in self._users_modules(home, each)]:
            if imported := self.homes.named(name):
                self.enter(imported)

    def count(self, home: Home, node: ast.AST, live: bool) -> None:
        if self._is_new("counted", home.file, node, id(home.namespace) if live else None):
            self._waiting.append((home, node, live))

    def whole(self, home: Home, live: bool) -> None:
        """Counts a module that can be used in any way."""
        self.enter(home)
        if home.module and self._is_new("whole", home.file, live):
            for name in sorted({*home.module.binders, *home.module.imports}):
                self.name(home, (name,), live)
            for statement in home.module.on_import:
                self.count(home, statement, live=False)

    def late(self, home: Home) -> None:
        """Counts a module that may not be loaded yet: whole, with all that it imports, since it may hold sets."""
        if self._is_new("late", home.file):
            self.whole(home, live=False)
            self._files.note(home.file)
            for found in home.module.imports.values() if home.module else ():
                for each in found:
                    self._late_import(home, each)

    def name(self, home: Home, path: Dotted, live: bool) -> None:
        """Counts what gives a global variable its value."""
        first, rest = path[0], path[1:]
        if not self._is_new("name", home.file, path, id(home.namespace) if live else None):
            return
        module = home.module if home.is_file else None
        imports = module.imports.get(first, []) if module else []
        for statement in module.binders.get(first, []) if module else []:
            self.count(home, statement, live)
        for each in imports:
            self._facts.add(f"import {each.module} {each.member} {each.name}")
            self.aliases[each.member or first].add(first)
            target = self.homes.target(home, each)
            self.member(home, target.module, target.path + rest, live)
        for each in module.imports.get("*", []) if module else []:
            self.member(home, self.homes.target(home, each).module, path, live)
        if live and home.namespace is not None and first in home.namespace and not first.endswith("__"):
            value = home.namespace[first]
            if not isinstance(value, ModuleType):
                self._on_value(home, path, value)
            elif not imports or not self.homes.is_users(value.__name__):
                self.member(home, value.__name__, rest, live)
                self._on_value(home, path, value)

    def member(self, asker: Home, module: str, path: Dotted, live: bool) -> None:
        """Counts `module.a.b`. An installed package is followed only from a kernel of its own."""
        package = module.partition(".")[0]
        if not self.homes.is_users(module):
            self.packages.add(package)
            if package != asker.package:
                return
        if not (home := self.homes.named(module)):
            return
        self.enter(home)
        if not path:
            self.whole(home, live)
            return
        self.name(home, path, live)
        if packages.file_of(inner := f"{module}.{path[0]}"):
            self.member(asker, inner, path[1:], live)
        elif home.module and path[0] not in home.module.binders and path[0] not in home.module.imports:
            for statement in home.module.binders.get("__getattr__", ()):
                self.count(home, statement, live)

    def advance(self) -> bool:
        """Reads all that waits. False if nothing did."""
        for (_, live), home in list(self._importers.items()):
            self._computed_imports(home, live)
        if "__subclasses__" in self.words:
            self._count_subclasses()
        found_any = bool(self._waiting)
        while self._waiting:
            home, node, live = self._waiting.popleft()
            assert home.module is not None
            self._read(home, home.module.piece(node), live)
        return found_any

    def _read(self, home: Home, piece: Piece, live: bool) -> None:
        if home.is_file:
            self._statements[home.file][piece.node] = piece.digest
        else:  # cells have no order
            self._facts.add(piece.digest)
        self._files.add_strings(home.file if home.is_file else "./cell", piece.strings)
        if live:
            self._uses |= piece.uses
            self._setters |= piece.setters
            self.words |= piece.words | piece.strings
            self._files.add_read_on_import(home, piece)
        assert home.module is not None
        local, outdated = home.module.locals_around(piece.node), home.module.outdated_in(piece.node)
        self.words |= piece.words & {"__subclasses__"}
        for path in sorted(piece.reads):
            if path[0] not in local:
                self.name(home, path, live and path[0] not in outdated)
        for each in piece.late_imports:
            self._late_import(home, each)
        if piece.node not in self.tuned:
            for configs in piece.configs:
                self.count(home, configs, live=False)
        uses_module_table = any(path[:2] == ("sys", "modules") for path in piece.reads)
        if piece.reads & _REFLECTION or (uses_module_table and ("__name__",) in piece.reads):
            self.whole(home, live)
        if uses_module_table or any(path[-1] in _IMPORTERS for path in piece.calls):
            self._importers[home.file, live] = home

    def _count_subclasses(self) -> None:
        for home in self._entered:
            for statement in home.module.on_import if home.module else ():
                if isinstance(statement, ast.ClassDef) and statement.bases:
                    self.count(home, statement, live=True)

    def _late_import(self, home: Home, statement: Import) -> None:
        module = self.homes.target(home, statement).module
        if self.homes.is_users(module) and packages.file_of(module):
            *parents, last = self.homes.imported(home, statement)
            for name in parents:
                if parent := self.homes.named(name):
                    self.enter(parent)
            if imported := self.homes.named(last):
                self.late(imported)
        else:
            self.packages.add(module.partition(".")[0])
            self.late_packages.add(module.partition(".")[0])

    def _computed_imports(self, home: Home, live: bool) -> None:
        """Each string that was met may name a module, or start its name."""
        if home.package in packages.OURS or not self.homes.is_users(home.name):
            return
        for name, file in self._files.modules_named(home):
            imported = self.homes.named(name)
            if not (imported and os.path.isfile(imported.file) and os.path.samefile(imported.file, file)):
                imported = self.homes.unloaded(file, name)
            self._files.note(file)
            if live:
                self.late(imported)
            else:
                self.enter(imported)

    def _users_modules(self, home: Home, statement: Import) -> list[str]:
        is_users = self.homes.is_users(self.homes.target(home, statement).module)
        return list(self.homes.imported(home, statement)) if is_users else []

    def _is_new(self, *identity: Any) -> bool:
        is_new = identity not in self._done
        self._done.add(identity)
        return is_new


def _position(node: Any) -> tuple[int, int, int]:
    return node.lineno, node.col_offset, node.end_lineno
