"""A user's own C, C++ or CUDA code."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cubejit import arrays, observers, signatures
from cubejit.command_line import LANGUAGES, CommandLine, folders_in, located
from cubejit.cpu import foreign, host
from cubejit.cuda import driver
from cubejit.cuda import loader as cuda_loader
from cubejit.cuda import offline as cuda_offline
from cubejit.cuda.foreign import Signature
from cubejit.devices import target_named
from cubejit.includes import included_files
from cubejit.program import Program, digest_of, digest_of_file
from cubejit.target import Sizes, three_sizes

AnyPath = str | os.PathLike
Options = str | Sequence[AnyPath]
_SUFFIXES = {"c": ".c", "c++": ".cpp", "cuda": ".cu"}


class _Loaded(NamedTuple):
    program: Program
    function: Any
    signature: Signature | None = None  # of a CUDA kernel; a CPU's function checks its own arguments


class _Reading(NamedTuple):
    """What a build with one set of options reads."""

    command_line: CommandLine
    code: dict[Path, bytes]
    digests: dict[Path, str]  # of the code, and of the libraries and other files


class Source:
    """A function in a user's files, compiled once for each set of defines and options.

    `path` is one file, or a list of sources and libraries whose first file defines or declares the function. Relative
    paths, those in options too, start beside the calling module if they exist there, else in the current folder. The
    files are read once, on first use.
    """

    def __init__(self, path: AnyPath | Sequence[AnyPath], function: str, options: Options = ()) -> None:
        self._beside = _folder_of_caller()
        given = [path] if isinstance(path, (str, os.PathLike)) else list(path)
        if not given:
            raise ValueError(f"the Source of {function} needs a file")
        if "\n" in str(given[0]) or "{" in str(given[0]):
            raise ValueError("Source takes a file's path: give code to Source.from_text")
        self._set_up([located(each, self._beside) for each in given], function, options, None)

    @classmethod
    def from_text(cls, text: str, function: str, options: Options = (), language: str | None = None) -> "Source":
        """`language` is "c", "c++" or "cuda". Without it, text with `__global__` is CUDA, and any other is C++."""
        language = language or ("cuda" if "__global__" in text else "c++")
        if language not in _SUFFIXES:
            raise ValueError(f'the language must be "c", "c++" or "cuda", not {language!r}')
        source = cls.__new__(cls)
        source._beside = _folder_of_caller()
        source._set_up([located(".", source._beside) / f"<text>{_SUFFIXES[language]}"], function, options, text)
        return source

    def _set_up(self, paths: list[Path], function: str, options: Options, text: str | None) -> None:
        self.path, *others = paths
        self.function, self.text = function, text
        if self.path.suffix.lower() not in LANGUAGES:
            raise ValueError(f"{self.path} is not a .c, .cpp or .cu file")
        self.language = LANGUAGES[self.path.suffix.lower()]
        self.is_cuda = self.language == "cuda"
        self._other_sources = [path for path in others if path.suffix.lower() in LANGUAGES]
        libraries = [path for path in others if path not in self._other_sources]
        for path in others:
            if (path.suffix.lower() == ".cu") != self.is_cuda:
                raise ValueError(f"{path.name} cannot be built with {self.path.name}: only one is CUDA")
        self._command_line = CommandLine([*libraries, *_words(options)], self._beside)
        self._readings: dict[tuple, _Reading] = {}
        self._loaded: dict[tuple, _Loaded] = {}

    def __getstate__(self) -> dict[str, Any]:
        """What it has read travels with it, and what it has loaded does not."""
        return vars(self) | {"_loaded": {}}

    @property
    def options(self) -> tuple[str, ...]:
        """As the compiler gets them, less -I."""
        return tuple(self._command_line.words)

    @property
    def portable_options(self) -> tuple[str, ...]:
        """The options with no folder in them, so the same wherever the project is."""
        return tuple(self._command_line.portable)

    @property
    def files(self) -> dict[Path, bytes]:
        """The content of each source file and header of the user's, the first file first."""
        return self._reading(()).code

    @property
    def digests(self) -> dict[Path, str]:
        """The digest of each of `files`, and of each library, object or other user's file that a build reads."""
        return self._reading(()).digests

    def program(self, target: str, defines: Mapping[str, Any] | None = None, options: Options = ()) -> Program:
        command_line, _, digests = self._reading(_words(options))
        source = self._content.decode("utf-8-sig", "surrogateescape")
        if self.language == "c++":  # the toolchain appends C's, for which it must preprocess the file
            source += signatures.cpp_export(self.function)
        elif self.is_cuda:
            source += "".join(f"\n#include <{path.name}>" for path in self._other_sources)
            source += signatures.cuda_export(self.function)
        other_sources = [] if self.is_cuda else self._other_sources
        return Program(
            self.function,
            target,
            source,
            (*(path.name for path in other_sources), *command_line.portable),
            prelude="".join(f"#define {name} {_macro(value)}\n" for name, value in sorted((defines or {}).items())),
            path=str(self.path),
            include_folders=self._include_folders(command_line),
            files=tuple((str(path), digest) for path, digest in digests.items() if path != self.path),
            located_options=tuple(command_line.words),
            inputs=tuple(command_line.inputs),
            other_sources=tuple(map(str, other_sources)),
        )

    def launch(
        self,
        *args: Any,
        defines: Mapping[str, Any] | None = None,
        options: Options = (),
        grid: Sizes | None = None,
        block: Sizes | None = None,
        shared_bytes: int = 0,
        constants: Mapping[str, Any] | None = None,
    ) -> Any:
        """Arrays pass as pointers, and `options` follow the Source's own. Returns what a C or C++ function returns."""
        if not self.is_cuda:
            if grid is not None or block is not None or shared_bytes or constants:
                raise TypeError(f"grid, block, shared_bytes and constants are for .cu files, not {self.path.name}")
            program, function, _ = self._load(defines, options, None)
            return function(args) if observers.may_launch(program, (), args) else None
        if grid is None or block is None:
            raise TypeError(f"a launch of {self.path.name} needs grid and block")
        first = next(filter(arrays.library, args), None)
        offline = observers.offline_architecture()
        device = offline or (driver.current_gpu() if first is None else arrays.gpu_of(first))
        if device is None:
            raise signatures.refusal(f"each array of {self.function}", "on a GPU", first)
        program, function, signature = self._load(defines, options, device)
        assert signature
        packed = signature.pack(args)
        geometry = three_sizes(grid, "grid", 0), three_sizes(block, "block", 1), shared_bytes
        values = {name: _constant(value) for name, value in (constants or {}).items()}
        if observers.current is None or observers.may_launch(program, (*geometry, *_identities(values)), args):
            stream = 0 if first is None or offline else arrays.current_stream(first)
            for name, value in values.items():
                function.set_constant(name, value, stream)
            function.starter(*geometry)(stream, packed)
        return None

    def _load(self, defines: Mapping[str, Any] | None, options: Options, device: int | str | None) -> _Loaded:
        """`device` is a GPU's ordinal, an architecture to build for offline, or None for the CPU."""
        key: tuple = (device, _words(options)) if options else (device,)
        if defines:  # 1, 1.0 and True are equal, but not to a compiler
            key = (*key, *defines.items(), *map(type, defines.values()))
        if key not in self._loaded:
            self._loaded[key] = self._load_anew(defines, options, device)
        return self._loaded[key]

    def _load_anew(self, defines: Mapping[str, Any] | None, options: Options, device: int | str | None) -> _Loaded:
        if device is None:
            program = self.program(host.target(), defines, options)
            return _Loaded(program, foreign.Function(program))
        if isinstance(device, str):
            program = self.program(device, defines, options)
            stand_in = cuda_offline.Function(program, target_named(device))
            return _Loaded(program, stand_in, Signature(self.function, stand_in.cubin, None))
        program = self.program(driver.target(device), defines, options)
        function = cuda_loader.load(program, device)
        return _Loaded(program, function, Signature(self.function, function.cubin, device))

    @cached_property
    def _content(self) -> bytes:
        return self.path.read_bytes() if self.text is None else self.text.encode()

    def _include_folders(self, command_line: CommandLine) -> tuple[str, ...]:
        homes = [str(path.parent) for path in (self.path, *self._other_sources)]
        return tuple(dict.fromkeys([*homes, *command_line.include_folders]))

    def _reading(self, options: tuple[str, ...]) -> _Reading:
        if options not in self._readings:
            self._readings[options] = self._read(self._command_line.followed_by(options))
        return self._readings[options]

    def _read(self, command_line: CommandLine) -> _Reading:
        folders = [*self._include_folders(command_line), *command_line.searched_folders]
        if not self.is_cuda:
            folders += folders_in("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
        code = {self.path: self._content} if self.text is None else {}
        forced = "".join(f'#include "{name}"\n' for name in command_line.forced_headers)
        code |= included_files(self.path, os.fsencode(forced) + self._content.removeprefix(b"\xef\xbb\xbf"), folders)
        for path in (*self._other_sources, *command_line.code_files()):
            code[path] = path.read_bytes()
            code |= included_files(path, code[path], folders)
        if first_reading := self._readings.get(()):  # the files as this process first read them
            code |= {path: content for path, content in first_reading.code.items() if path in code}
        digests = {path: digest_of(content) for path, content in code.items()}
        digests |= {path: digest for path in command_line.linked_files() if (digest := digest_of_file(path))}
        return _Reading(command_line, code, digests)


def _folder_of_caller() -> Path:
    return Path(sys._getframe(2).f_globals.get("__file__", ".")).parent.absolute()


def _words(options: Options) -> tuple[str, ...]:
    return tuple(options.split() if isinstance(options, str) else [os.fspath(option) for option in options])


def _macro(value: Any) -> str:
    if isinstance(value, (bool, np.bool_)):
        return str(int(value))
    return ", ".join(map(_macro, value)) if isinstance(value, tuple) else str(value)


def _constant(value: Any) -> arrays.Array:
    """A dense array, on the host or on a GPU."""
    if not arrays.library(value):
        return np.ascontiguousarray(value)
    if arrays.gpu_of(value) is None:
        return np.ascontiguousarray(arrays.host_view(value))
    return value.contiguous() if arrays.library(value) == "torch" else sys.modules["cupy"].ascontiguousarray(value)


def _identities(constants: Mapping[str, arrays.Array]) -> list[tuple]:
    """What tells two launches' constants apart. A GPU's values are not at hand, so there it is their address."""
    return [
        (name, digest_of(value.tobytes()) if type(value) is np.ndarray else (arrays.pointer(value), value.nbytes))
        for name, value in sorted(constants.items())
    ]
