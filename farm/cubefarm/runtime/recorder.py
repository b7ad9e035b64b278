"""Appends missed calls to a sweep file, which many processes may share."""

import fcntl
import os
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from cubefarm.calls.spec import op_in
from cubefarm.errors import BadInput
from cubefarm.util.files import text_in

if TYPE_CHECKING:
    from cubefarm.runtime.tunable_set import TunableSet

CALLS_A_KEY, MAX_CALLS = 3, 10_000


class CannotRecord(Exception):
    pass


class Recorder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._recorded: set[str] = set()
        self._by_key: Counter[tuple[str, str | None]] = Counter()
        self._lines: set[str] = set()  # of the file, as far as it has been read
        self._bytes_read = 0

    def record(self, tunables: "TunableSet", arguments: str, key: str | None) -> None:
        if key is not None and self._by_key[tunables.name, key] >= CALLS_A_KEY:
            return
        if (call := f"{op_of(tunables)}({arguments})") in self._recorded:
            return
        if len(self._recorded) >= MAX_CALLS:
            raise CannotRecord(f"{MAX_CALLS:,} calls are recorded already; a coarser `key` would need fewer")
        self._recorded.add(call)
        _require_readable(call)
        self._by_key[tunables.name, key] += 1
        try:
            self._append(call)
        except OSError as error:
            raise CannotRecord(f"{self.path}: {error.strerror}") from None

    def _append(self, call: str) -> None:
        if self.path.lower().endswith(".toml"):
            raise CannotRecord(f"{self.path} would be read as TOML: record into a .txt file")
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                self._catch_up(file)
                if call not in self._lines:
                    ended = not self._bytes_read or os.pread(file.fileno(), 1, self._bytes_read - 1) == b"\n"
                    file.write((f"{call}\n" if ended else f"\n{call}\n").encode())
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do: a fork may have copied the descriptor

    def _catch_up(self, file: BinaryIO) -> None:
        if file.seek(0, os.SEEK_END) < self._bytes_read:  # it was emptied or replaced
            self._lines, self._bytes_read = set(), 0
        file.seek(self._bytes_read)
        if (text := text_in(file.read())) is None and not self._bytes_read:
            raise CannotRecord(f"{self.path} is not a sweep file, so it is left alone")
        self._lines.update((text or "").splitlines())
        self._bytes_read = file.tell()


def _require_readable(call: str) -> None:
    """One bad line would stop the sweep of the whole file."""
    from cubefarm.calls.parse import parse_call

    try:
        parse_call(call)
    except BadInput as error:
        raise CannotRecord(f"a sweep could not read {op_in(call)}(...): {error}") from None


def op_of(tunables: "TunableSet") -> str:
    """The shortest module and attribute that hold the set: cubeops.matmul, not the submodule that made it."""
    parts = tunables.module.split(".")
    for name in (*(".".join(parts[:end]) for end in range(1, len(parts) + 1)), *list(sys.modules)):
        members = getattr(sys.modules.get(name), "__dict__", {})
        if attribute := next((held for held, value in list(members.items()) if value is tunables), None):
            if spec := members.get("__spec__"):
                return f"{spec.name}.{attribute}"
            if script := members.get("__file__"):
                if not Path(script).stem.isidentifier():
                    raise CannotRecord(f"a sweep could not import {script}: give it a name like my_kernels.py")
                return f"{Path(script).stem}.{attribute}"
    raise CannotRecord("no module holds the set in a global, so a sweep could not import it")
