"""The files that count beside Python modules: kernels' sources, libraries, and data that is read on import."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from cubefarm.declare.fingerprint.cpp import code_digest
from cubefarm.declare.fingerprint.homes import Home
from cubefarm.declare.fingerprint.modules import Module
from cubefarm.declare.fingerprint.syntax import Piece
from cubefarm.declare.packages import file_of
from cubejit.includes import included_files
from cubejit.program import digest_of

CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".cl")
_LIBRARY_SUFFIXES = (".so", ".a", ".o", ".cubin")
_READS_A_FILE = re.compile(r"load|read|from_?file|genfromtxt|CDLL", re.IGNORECASE)
_MODULE_NAME = re.compile(r"\.?\w+(\.\w+)*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAX_PATH = 200


class Files:
    """A Source may be made inside a function, from pieces. So each file name met is tried in each folder met."""

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self._digests: set[str] = set()
        self._homes: set[Path] = set()
        self._strings: set[str] = set()

    def facts(self) -> set[str]:
        names = [text for text in self._strings if text.endswith((*CODE_SUFFIXES, *_LIBRARY_SUFFIXES))]
        folders = self._folders() if names else []
        for folder in folders:
            for name in names:
                paths = folder.glob(f"*{name}") if name in CODE_SUFFIXES else [folder / name]  # f"{stem}.cpp"
                for path in filter(os.path.isfile, paths):
                    self.add_file(path, folders)
        return self._digests

    def note(self, file: str) -> None:
        """A module that a sweep's other machines need, though nothing may have imported it."""
        if os.path.isfile(file):
            self.paths.add(Path(file))

    def add_strings(self, module_file: str | None, strings: Iterable[str]) -> None:
        if module_file:
            self._homes.add(Path(module_file).absolute().parent)
        short = (text for text in strings if len(text) < _MAX_PATH and text.isprintable())
        self._strings.update(text.removeprefix("-I") for text in short)

    def add_file(self, path: Path, folders: Iterable[Path] = ()) -> None:
        if path.suffix not in CODE_SUFFIXES:
            with path.open("rb") as file:
                self.add_digest(path, hashlib.file_digest(file, "sha256").hexdigest())
            return
        content = path.read_bytes()
        for each, text in ({path: content} | included_files(path, content, list(map(str, folders)))).items():
            self.add_digest(each, code_digest(text))

    def add_digest(self, path: Path, digest: str) -> None:
        self.paths.add(path.resolve())
        self._digests.add(f"{path.name} {digest}")

    def add_read_on_import(self, home: Home, piece: Piece) -> None:
        """The files in a statement such as `TABLE = np.load(HERE / "table.npy")`, or `TABLE = load_table()`."""
        if home.module is None or not isinstance(piece.node, ast.stmt) or isinstance(piece.node, _DEFINITIONS):
            return
        pieces = _run_with(home.module, piece)
        if any(_READS_A_FILE.match(path[-1].removeprefix("safe_")) for each in pieces for path in each.calls):
            beside, strings = Path(home.file).parent, {text for each in pieces for text in each.strings}
            for folder in filter(os.path.isdir, (beside, *(beside / text for text in strings))):
                for path in filter(os.path.isfile, map(folder.joinpath, strings)):
                    self.add_file(path)

    def modules_named(self, home: Home) -> Iterator[tuple[str, str]]:
        """The name and file of each module near `home` that a string names, or starts to name, as in f"impl_{n}"."""
        folder = Path(home.file).absolute().parent
        root = folder.parents[depth - 1] if (depth := _depth(home)) else folder
        for text in sorted(self._strings):
            if _MODULE_NAME.fullmatch(text.removesuffix(".")) and text.removesuffix(".py").strip("._"):
                stem = text.removesuffix(".py").lstrip(".").replace(".", "/")
                patterns = [f"{stem}*.py"] if text.endswith(("_", ".")) else [f"{stem}.py", f"{stem}/__init__.py"]
                found = {path for start in (folder, root) for pattern in patterns for path in start.glob(pattern)}
                for path in sorted(found):
                    parts = path.relative_to(root).with_suffix("").parts
                    yield ".".join(parts).removesuffix(".__init__"), str(path)

    def _folders(self) -> list[Path]:
        inner = [text for text in self._strings if text.strip("/")]
        return sorted(filter(os.path.isdir, {home / text for home in self._homes for text in ("", *inner)}))


def _run_with(module: Module, statement: Piece) -> list[Piece]:
    """A statement, with the functions of its module that it calls and the statements whose variables it reads."""
    found = [statement]
    for piece in found:
        called = {path[0] for path in piece.calls}
        for name in {path[0] for path in piece.reads}:
            for node in module.binders.get(name, ()):
                is_run = name in called if isinstance(node, ast.FunctionDef) else not isinstance(node, _DEFINITIONS)
                if is_run and module.piece(node) not in found:
                    found.append(module.piece(node))
    return found


def _depth(home: Home) -> int:
    """How many packages enclose its file."""
    return home.name.count(".") + (1 if home.file.endswith("__init__.py") else 0)


def package_digest(package: str) -> str:
    """Of all its code. A version number would not tell two checkouts apart."""
    return _digest_from(Path(origin)) if (origin := file_of(package)) else ""


@cache
def _digest_from(origin: Path) -> str:
    folder = origin.parent if origin.name.startswith("__init__.") else origin
    paths = sorted(folder.rglob("*")) if folder.is_dir() else [origin]
    return digest_of(b"".join(path.read_bytes() for path in paths if path.suffix in (".py", *CODE_SUFFIXES)))
