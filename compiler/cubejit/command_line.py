"""Reads a user's compiler options for the files and folders that they name, without a compiler."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path

from cubejit.includes import is_system

LANGUAGES = {".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++", ".cu": "cuda"}  # by suffix
SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")

# The options whose value is a path or a library's name, in the spellings of GCC and NVRTC.
_INCLUDE_FOLDER = ("-I", "--include-path", "--include-directory")
_SEARCHED_FOLDER = ("-isystem", "-iquote", "-idirafter")
_FORCED_HEADER = ("-include", "-imacros", "--pre-include", "--include")
_WITH_VALUE = (*_INCLUDE_FOLDER, *_SEARCHED_FOLDER, *_FORCED_HEADER, "-L", "-l", "-D", "-U")
_FOR_ANOTHER_TOOL = ("-Xlinker", "-Xassembler", "-Xpreprocessor", "-T")


def located(path: str | os.PathLike, beside: Path) -> Path:
    """A relative path starts in `beside` if it exists there, else in the current folder."""
    return (beside / path if os.path.exists(beside / path) else Path(path)).absolute()


class CommandLine:
    """Compiler options, with their paths made absolute and sorted by what the compiler does with them."""

    def __init__(self, options: Iterable[str | os.PathLike], beside: Path) -> None:
        self._beside = beside
        self.words: list[str] = []  # for the compiler, less the -I options
        self.portable: list[str] = []  # the same without paths, so the same in any checkout
        self.include_folders: list[str] = []
        self.searched_folders: list[str] = []  # where else the compiler looks for headers
        self.forced_headers: list[str] = []
        self.inputs: list[str] = []  # the words that are files to compile or link
        self._other_files: list[str] = []  # such as a linker script or a profile
        self._library_names: list[str] = []
        self._library_folders: list[str] = []
        self._read(options)

    def followed_by(self, options: Iterable[str]) -> "CommandLine":
        longer = deepcopy(self)
        longer._read(options)
        return longer

    def code_files(self) -> list[Path]:
        """The inputs that the compiler preprocesses."""
        return [path for path in map(Path, self.inputs) if path.suffix.lower() in (*LANGUAGES, ".s")]

    def linked_files(self) -> list[Path]:
        """The user's libraries and objects, and any other file that an option names."""
        folders = [*self._library_folders, *folders_in("LIBRARY_PATH")]
        names = [file for name in self._library_names for file in _file_names(name)]
        libraries = [Path(folder, name) for name in names for folder in folders]
        named = [*map(Path, self.inputs), *map(Path, self._other_files), *libraries]
        code = self.code_files()
        return [path for path in named if os.path.isfile(path) and not is_system(path) and path not in code]

    def _read(self, options: Iterable[str | os.PathLike]) -> None:
        rest = self._expanded(os.fspath(option) for option in options)
        for word in rest:
            if flag := next((flag for flag in _WITH_VALUE if word.startswith(flag)), None):
                self._read_valued(flag, word, rest)
            elif word in _FOR_ANOTHER_TOOL:
                self._add(word)
                self._read_pieces(_value_after(word, rest))
            elif _is_input(word):
                path = located(word, self._beside)
                self.inputs.append(str(path))
                self._add(str(path), _portable(path))
            else:
                self._read_pieces(word)

    def _expanded(self, words: Iterable[str]) -> Iterator[str]:
        for word in words:
            if word.startswith("@"):
                yield from self._expanded(shlex.split(located(word[1:], self._beside).read_text("utf-8-sig")))
            else:
                yield word

    def _read_valued(self, flag: str, word: str, rest: Iterator[str]) -> None:
        value = word.removeprefix(flag).removeprefix("=").strip() or _value_after(word, rest)
        if flag in ("-D", "-U", "-l"):
            self._add(flag + value)
            if flag == "-l":
                self._library_names.append(value)
            return
        path = located(value, self._beside)
        if flag in _INCLUDE_FOLDER:
            self.include_folders.append(str(path))
            return
        if flag in _FORCED_HEADER:
            path = path if path.exists() else Path(value)  # else the compiler looks in the include folders
            self.forced_headers.append(str(path))
        elif flag == "-L":
            self._library_folders.append(str(path))
        else:
            self.searched_folders.append(str(path))
        joined = f"{flag}=" if flag.startswith("--") else flag
        self._add(f"{joined}{path}", joined + _portable(path))

    def _read_pieces(self, word: str) -> None:
        """Any other option counts as reading each file that it names, as -Wl,--version-script=FILE does."""
        pieces = re.split(r"([,=])", word)
        portable = list(pieces)
        for at, piece in enumerate(pieces):
            if piece.startswith(("-L", "-l")):
                self._note_linker_search(piece)
            path = located(piece, self._beside)
            # A plain word, as in -march=native, is no path even if a file has that name.
            if not piece.startswith("-") and re.search(r"[./]", piece) and os.path.exists(path):
                pieces[at], portable[at] = str(path), _portable(path)
                self._other_files.append(str(path))
        self._add("".join(pieces), "".join(portable))

    def _note_linker_search(self, option: str) -> None:
        (self._library_folders if option.startswith("-L") else self._library_names).append(option[2:])

    def _add(self, word: str, portable: str | None = None) -> None:
        self.words.append(word)
        self.portable.append(word if portable is None else portable)


def folders_in(*variables: str) -> list[str]:
    """The folders that environment variables add to the compiler's search."""
    return [folder for name in variables for folder in os.environ.get(name, "").split(os.pathsep) if folder]


def _is_input(word: str) -> bool:
    suffixes = (*LANGUAGES, ".s", ".o", ".a")
    return not word.startswith("-") and (word.lower().endswith(suffixes) or bool(SHARED_LIBRARY.search(word)))


def _value_after(option: str, rest: Iterator[str]) -> str:
    if (value := next(rest, None)) is None:
        raise ValueError(f"the compiler option {option} needs a value after it")
    return value


def _file_names(library: str) -> list[str]:
    return [library[1:]] if library.startswith(":") else [f"lib{library}.so", f"lib{library}.a"]


def _portable(path: Path) -> str:
    """A user's file counts by its content, and a system's by its name."""
    if is_system(path):
        return str(path)
    return "FOLDER" if path.is_dir() or not path.suffix else path.name
