"""Precompiles the system headers with which a user's file starts.

Reading <immintrin.h> takes g++ half a second, and reading CUB takes NVRTC three times that.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import BinaryIO

from cubejit.files import locked, scratch_folder, write_whole
from cubejit.program import Binary, Program, digest_of

SCRATCH_PREFIX = "cubejit-compile-"  # version 0.2 would take "cubejit-build-*" for abandoned
_COMMENT = r"\s+|//[^\n]*|/\*.*?\*/"
_LEADING_INCLUDES = re.compile(rf"(?:{_COMMENT}|#[ \t]*include[ \t]*<[^>\n]+>)*+", re.DOTALL)
_WORTHWHILE_BYTES = 500_000  # of headers; fewer are read as quickly as their precompiled form
_MOST_KEPT = 6  # each takes tens of megabytes
_QUIET = ("--pch-messages=false", "--diag-suppress=20283")  # that nothing after a #line is precompiled
_LARGE_CUDA_HEADER = re.compile(r"<(cub/|cuda/|thrust/|cooperative_groups)")
_CUDA_SETTING = re.compile(r"^#define (_|NDEBUG|NV|CU|CCCL|LIBCU|THRUST)", re.MULTILINE)  # the headers may read it


class GccHeader:
    """The first build that reads large headers writes their names to a file, and the second precompiles that file.

    g++ itself checks that a config's defines do not change those headers, and reads the plain ones if they might.
    """

    def __init__(self, program: Program, command: Iterable[str], folder: Path) -> None:
        self._text = leading_system_includes(program)
        # The date is there because nothing else would notice an upgrade of the system's headers.
        identity = repr([self._text, program.target, *command, date.today()])
        self.path = folder / f"{digest_of(identity.encode())}.h"
        self._compiled = self.path.with_suffix(".h.gch")

    def is_ready(self, precompile: Callable[[Path], Path | None]) -> bool:
        """`precompile` returns the file that it made, or None. A build never waits for another's."""
        if not self._text or not self.path.exists():
            return False
        if not self._compiled.exists():
            with suppress(OSError), locked(self.path, wait=False):
                if not self._compiled.exists() and (made := precompile(self.path)):
                    write_whole(self._compiled, made.read_bytes(), sync=False)
                    self._remove_oldest()
        return self._compiled.exists()

    def note_read(self, headers: Iterable[str]) -> None:
        with suppress(OSError):
            if self._text and not self.path.exists() and sum(map(os.path.getsize, headers)) > _WORTHWHILE_BYTES:
                write_whole(self.path, self._text.encode(), sync=False)

    def discard(self) -> None:
        with suppress(OSError):
            self._compiled.unlink()

    def _remove_oldest(self) -> None:
        for path in sorted(self.path.parent.glob("*.gch"), key=os.path.getmtime)[:-_MOST_KEPT]:
            path.unlink()


class NvrtcHeader:
    """NVRTC's kind serves only the process that made it, which keeps one, for the latest file.

    The first build of a file is plain, the second precompiles, and the later ones gain.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._identity: tuple = ()
        self._file: BinaryIO | None = None

    def build(self, program: Program, compile: Callable[[Program, list[str]], Binary]) -> Binary:
        """`compile` takes a program, and more options."""
        includes = leading_system_includes(program)
        if not _LARGE_CUDA_HEADER.search(includes) or _CUDA_SETTING.search(program.prelude):
            return compile(program, [])
        with self._lock:
            identity = includes, program.target, program.compiler_options, program.include_folders, os.getpid()
            if identity != self._identity:
                if self._file:
                    self._file.close()
                self._identity, self._file = identity, None
                return compile(program, [])
            # The defines follow the headers here, so that all configs share one start.
            program = replace(program, prelude=f"{includes}#pragma nv_hdrstop\n{program.prelude}")
            if self._file:
                return compile(program, [f"--use-pch=/proc/self/fd/{self._file.fileno()}", *_QUIET])
            with scratch_folder(SCRATCH_PREFIX) as scratch:
                binary = compile(program, [f"--create-pch={scratch}/header.pch", *_QUIET])
                with suppress(FileNotFoundError):  # an open file outlives its folder, and goes with this process
                    self._file = (scratch / "header.pch").open("rb")
            return binary


def leading_system_includes(program: Program) -> str:
    start = _LEADING_INCLUDES.match(program.source)
    own = {Path(path).name for path, _ in program.files}
    lines = []
    for name in re.findall(r"<([^>]+)>", re.sub(_COMMENT, "", start[0] if start else "", flags=re.DOTALL)):
        if Path(name).name in own:
            break
        lines.append(f"#include <{name}>\n")
    return "".join(lines)
