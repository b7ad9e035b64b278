"""Appends missed calls to a sweep file, which many processes may share."""

import os
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from cubefarm.backends.arrays.describe import aliases_among, describe, strided_arrays
from cubefarm.calls.spec import Call
from cubefarm.declare.declaration import Declaration
from cubefarm.errors import BadInput
from cubefarm.runtime.live_call import LiveCall
from cubefarm.util.files import text_in
from cubejit.files import locked

CALLS_A_KEY, MAX_CALLS = 3, 10_000


class CannotRecord(Exception):
    pass


class Recorder:
    """Writes each call as its caller spelt it, with its library, its threads and which of its arrays are one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._recorded: set[Call] = set()
        self._by_key: Counter[tuple] = Counter()
        self._lines: set[str] = set()  # of the file, as far as it has been read
        self._bytes_read = 0

    def record(self, op: Declaration, live: LiveCall, args: tuple, kwargs: dict[str, Any]) -> None:
        if live.unwritable:
            raise CannotRecord(live.unwritable)
        aliases = aliases_among(strided_arrays((args, dict(sorted(kwargs.items())))))
        group = op.name, live.key, live.call.form, aliases
        if live.key is not None and self._by_key[group] >= CALLS_A_KEY:
            return
        call = describe(op_of(op), args, kwargs)
        library = None if call.library == (op.arrays or live.backend.library) else call.library
        threads = live.device().threads if live.backend.runs_on_cores else None
        if (call := replace(call, library=library, threads=threads, aliases=aliases)) in self._recorded:
            return
        if len(self._recorded) >= MAX_CALLS:
            raise CannotRecord(f"{MAX_CALLS:,} calls are recorded already; a coarser `key` would need fewer")
        self._recorded.add(call)
        _require_readable(call)
        self._by_key[group] += 1
        try:
            self._append(call.text)
        except OSError as error:
            raise CannotRecord(f"{self.path}: {error.strerror}") from None

    def _append(self, line: str) -> None:
        if self.path.lower().endswith(".toml"):
            raise CannotRecord(f"{self.path} would be read as TOML: record into a .txt file")
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "a+b", buffering=0) as file, locked(file):
            self._catch_up(file)
            if line not in self._lines:
                ended = not self._bytes_read or os.pread(file.fileno(), 1, self._bytes_read - 1) == b"\n"
                file.write((f"{line}\n" if ended else f"\n{line}\n").encode())

    def _catch_up(self, file: BinaryIO) -> None:
        if file.seek(0, os.SEEK_END) < self._bytes_read:  # it was emptied or replaced
            self._lines, self._bytes_read = set(), 0
        file.seek(self._bytes_read)
        if (text := text_in(file.read())) is None and not self._bytes_read:
            raise CannotRecord(f"{self.path} is not a sweep file, so it is left alone")
        self._lines.update((text or "").splitlines())
        self._bytes_read = file.tell()


def _require_readable(call: Call) -> None:
    """One bad line would stop the sweep of the whole file."""
    from cubefarm.calls.parse import parse_call

    try:
        parse_call(call.text)
    except BadInput as error:
        raise CannotRecord(f"a sweep could not read {call.op}(...): {error}") from None


def op_of(op: Declaration) -> str:
    """The shortest module and attribute that hold the set: cubeops.matmul, not the submodule that made it."""
    parts = op.module.split(".")
    for name in (*(".".join(parts[:end]) for end in range(1, len(parts) + 1)), *list(sys.modules)):
        members = getattr(sys.modules.get(name), "__dict__", {})
        if attribute := next((held for held, value in list(members.items()) if value is op), None):
            if spec := members.get("__spec__"):
                return f"{spec.name}.{attribute}"
            if script := members.get("__file__"):
                if not Path(script).stem.isidentifier():
                    raise CannotRecord(f"a sweep could not import {script}: give it a name like my_kernels.py")
                return f"{Path(script).stem}.{attribute}"
    raise CannotRecord("no module holds the set in a global, so a sweep could not import it")
