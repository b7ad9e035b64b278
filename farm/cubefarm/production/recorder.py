"""Appends missed calls to a sweep file, which many processes may share."""

import fcntl
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from cubefarm.calls import op_in
from cubefarm.errors import BadInput

if TYPE_CHECKING:
    from cubefarm.tunable_set import TunableSet

CALLS_A_KEY, MAX_CALLS = 3, 10_000


class CannotRecord(Exception):
    pass


class Recorder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._recorded: set[str] = set()
        self._by_key: Counter[tuple[str, str | None]] = Counter()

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
            self._append(call.encode() + b"\n")
        except OSError as error:
            raise CannotRecord(f"{self.path}: {error.strerror}") from None

    def _append(self, line: bytes) -> None:
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                file.seek(0)
                content = b"\n" + file.read().replace(b"\r", b"")
                if b"\n" + line not in content + b"\n":
                    file.write(line if content.endswith(b"\n") else b"\n" + line)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do: a fork may have copied the descriptor


def _require_readable(call: str) -> None:
    """One bad line would stop the sweep of the whole file."""
    from cubefarm.notation import parse_call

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
                return f"{Path(script).stem}.{attribute}"
    raise CannotRecord("no module holds the set in a global, so a sweep could not import it")
