"""The files that code names without importing them at its top: kernel sources, and modules imported in functions."""

import ast
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from cubefarm.declare.fingerprint.cpp import code_digest
from cubejit.includes import included_files
from cubejit.program import digest_of

CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".ptx")
OURS = {"cubefarm", "cubejit", "cubeops"}  # installed packages, however they were installed
_MAX_PATH = 200


class NamedSources:
    """A Source may be made inside a function, from pieces. Each file name met is tried in each folder met."""

    def __init__(self) -> None:
        self._homes: set[Path] = set()
        self._words: set[str] = set()

    def add_home(self, module_file: str) -> None:
        self._homes.add(Path(module_file).absolute().parent)

    def add(self, text: str) -> None:
        if 0 < len(text) < _MAX_PATH and text.isprintable():
            self._words.add(text.removeprefix("-I"))

    def found(self) -> dict[Path, bytes]:
        if not (names := [word for word in self._words if word.endswith(CODE_SUFFIXES)]):
            return {}
        folders = [home / word for home in self._homes for word in ("", *self._words) if word.strip("/") or not word]
        folders = sorted(filter(os.path.isdir, folders))
        files: dict[Path, bytes] = {}
        for folder in folders:
            for name in names:
                for path in folder.glob(f"*{name}") if name in CODE_SUFFIXES else [folder / name]:  # f"{stem}.cpp"
                    files |= with_headers(path, folders) if path.is_file() else {}
        return files


def with_headers(path: Path, folders: list[Path]) -> dict[Path, bytes]:
    content = path.read_bytes()
    headers = included_files(path, content, list(map(str, folders))) if path.suffix in CODE_SUFFIXES else {}
    return {path.resolve(): content} | headers


def digests(files: dict[Path, bytes]) -> list[str]:
    return sorted({(code_digest if path.suffix in CODE_SUFFIXES else digest_of)(text) for path, text in files.items()})


def imported_modules(code: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = origin_of(node, package)
            yield from (inner if file_of(inner := f"{origin}.{alias.name}") else origin for alias in node.names)


def origin_of(statement: ast.ImportFrom, package: str | None) -> str:
    return resolve_name("." * statement.level + (statement.module or ""), package)


def file_of(module: str) -> str | None:
    """Without importing it or its packages."""
    package, *inner = module.split(".")
    try:
        spec = find_spec(package)
    except ValueError:  # it was made without a spec, as a script is
        return None if inner else getattr(sys.modules.get(package), "__file__", None)
    for name in inner:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None


def is_installed(package: str) -> bool:
    if package in OURS or package in sys.stdlib_module_names or not (path := file_of(package)):
        return True
    return bool({"site-packages", "dist-packages"} & set(Path(path).parts))


@cache
def package_digest(package: str) -> str:
    """Of all its code. A version number would not tell two checkouts apart."""
    paths = sorted(Path(origin).parent.rglob("*")) if (origin := file_of(package)) else []
    return digest_of(b"".join(path.read_bytes() for path in paths if path.suffix in (".py", *CODE_SUFFIXES)))
