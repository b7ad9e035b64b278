"""A user's own .cpp or .cu file."""

import os
import sys
from array import array
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cubejit import arrays, observers
from cubejit.cpu import foreign, host
from cubejit.cuda import driver
from cubejit.cuda import loader as cuda_loader
from cubejit.includes import included_files
from cubejit.program import Program, digest_of
from cubejit.target import Sizes, three_sizes

CPU_SUFFIXES, CUDA_SUFFIX = (".cpp", ".cc", ".cxx"), ".cu"


class Source:
    """A function in a file, compiled once for each set of defines.

    Relative paths, those of -I options too, start beside the calling module if they exist there, else in the
    current folder. The file and its headers are read once, on first use.
    """

    def __init__(self, path: str | os.PathLike, function: str, options: Sequence[str] = ()) -> None:
        beside = Path(sys._getframe(1).f_globals.get("__file__", ".")).parent
        self.path, self.function = _located(path, beside), function
        if self.path.suffix.lower() not in (*CPU_SUFFIXES, CUDA_SUFFIX):
            raise ValueError(f"{self.path} is neither a .cpp nor a .cu file")
        self.is_cuda = self.path.suffix.lower() == CUDA_SUFFIX
        folders, kept = [self.path.parent], []
        for option in (rest := iter(options.split() if isinstance(options, str) else options)):
            if option.startswith("-I"):
                folders.append(_located(option[2:].strip() or next(rest), beside))
            else:
                kept.append(option)
        self.options, self._folders = tuple(kept), tuple(map(str, folders))
        self._loaded: dict[tuple, tuple[Program, Any]] = {}

    @cached_property
    def files(self) -> dict[Path, bytes]:
        """The file, then its headers."""
        content = self.path.read_bytes()
        return {self.path: content} | included_files(self.path, content, self._folders)

    def program(self, target: str, defines: Mapping[str, Any] | None = None) -> Program:
        (_, content), *headers = self.files.items()
        source = content.decode("utf-8-sig", "surrogateescape")
        return Program(
            self.function,
            target,
            source if self.is_cuda else foreign.with_export(source, self.function),
            self.options,
            prelude="".join(f"#define {name} {_macro(value)}\n" for name, value in sorted((defines or {}).items())),
            path=str(self.path),
            include_folders=self._folders,
            headers=tuple((str(path), digest_of(text)) for path, text in headers),
        )

    def launch(
        self,
        *args: Any,
        defines: Mapping[str, Any] | None = None,
        grid: Sizes | None = None,
        block: Sizes | None = None,
        shared_bytes: int = 0,
        constants: Mapping[str, Any] | None = None,
    ) -> Any:
        """Arrays pass as pointers. Returns what a .cpp function returns."""
        if not self.is_cuda:
            if grid is not None or block is not None or shared_bytes or constants:
                raise TypeError(f"grid, block, shared_bytes and constants are for .cu files, not {self.path.name}")
            program, function = self._load(defines, None)
            return function(args) if observers.may_launch(program, (), args) else None
        if grid is None or block is None:
            raise TypeError(f"a launch of {self.path.name} needs grid and block")
        first = next(filter(arrays.library, args), None)
        gpu = driver.current_gpu() if first is None else arrays.gpu_of(first)
        packed = [self._packed(index, value, gpu) for index, value in enumerate(args)]
        program, function = self._load(defines, gpu)
        geometry = three_sizes(grid, "grid", 0), three_sizes(block, "block", 1), shared_bytes
        if observers.may_launch(program, geometry, args):
            stream = 0 if first is None else arrays.current_stream(first)
            for name, value in (constants or {}).items():
                function.set_constant(name, np.ascontiguousarray(value), stream)
            function.starter(*geometry)(stream, [array("B", each) for each in packed])
        return None

    def _load(self, defines: Mapping[str, Any] | None, gpu: int | None) -> tuple[Program, Any]:
        # 1, 1.0 and True are equal, but not to a compiler.
        key = (gpu, *defines.items(), *map(type, defines.values())) if defines else (gpu,)
        if key not in self._loaded:
            program = self.program(host.target() if gpu is None else driver.target(gpu), defines)
            self._loaded[key] = program, foreign.Function(program) if gpu is None else cuda_loader.load(program, gpu)
        return self._loaded[key]

    def _packed(self, index: int, value: Any, gpu: int | None) -> bytes:
        if isinstance(value, np.generic):
            return value.tobytes()
        if value is None or (arrays.library(value) and gpu is not None and arrays.gpu_of(value) == gpu):
            return (0 if value is None else arrays.pointer(value)).to_bytes(8, "little")
        raise TypeError(
            f"argument {index + 1} of {self.function} is a {type(value).__module__}.{type(value).__name__}: pass "
            "arrays that are all on one GPU, and NumPy scalars such as np.int32(n), whose type says how to pass them"
        )


def _located(path: str | os.PathLike, beside: Path) -> Path:
    return (beside / path if (beside / path).exists() else Path(path)).absolute()


def _macro(value: Any) -> str:
    if isinstance(value, (bool, np.bool_)):
        return str(int(value))
    return ", ".join(map(_macro, value)) if isinstance(value, tuple) else str(value)
