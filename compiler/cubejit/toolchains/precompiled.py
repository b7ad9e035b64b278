"""Precompiles the system headers with which a user's file starts. Reading <immintrin.h> takes g++ half a second."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path

from cubejit.files import locked, write_whole
from cubejit.program import Program, digest_of

_COMMENT = r"\s+|//[^\n]*|/\*.*?\*/"
_LEADING_INCLUDES = re.compile(rf"(?:{_COMMENT}|#[ \t]*include[ \t]*<[^>\n]+>)*+", re.DOTALL)
_WORTHWHILE_BYTES = 500_000  # of headers; fewer are read as quickly as their precompiled form
_MOST_KEPT = 6  # each takes tens of megabytes


class PrecompiledHeader:
    """The first build that reads large headers writes their names to a file, and the second precompiles that file.

    g++ itself checks that a config's defines do not change those headers, and reads the plain ones if they might.
    """

    def __init__(self, program: Program, command: Iterable[str], folder: Path) -> None:
        self._text = _leading_system_includes(program)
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


def _leading_system_includes(program: Program) -> str:
    start = _LEADING_INCLUDES.match(program.source)
    own = {Path(path).name for path, _ in program.files}
    lines = []
    for name in re.findall(r"<([^>]+)>", re.sub(_COMMENT, "", start[0] if start else "", flags=re.DOTALL)):
        if Path(name).name in own:
            break
        lines.append(f"#include <{name}>\n")
    return "".join(lines)
