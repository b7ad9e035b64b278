"""Appends missed calls to a sweep file, which many processes may share."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from cubefarm.backends.arrays.describe import aliases_among, describe, strided_arrays
from cubefarm.calls.spec import Call
from cubefarm.declare.declaration import Declaration
from cubefarm.errors import BadInput
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.spread import Spread
from cubefarm.util.files import text_in
from cubejit.files import locked
from cubejit.program import digest_of

if TYPE_CHECKING:
    from cubefarm.store.values import Values

CALLS_A_KEY, MAX_CALLS = 3, 10_000
_VALUES_NAME = re.compile(r'(?<=values=")\w+(?="\)(  # key \w+)?$)')

T = TypeVar("T")
Save = Callable[["Values"], str]  # stores a call's values, and returns their name


class CannotRecord(Exception):
    pass


class Recorder:
    """Writes each call as its caller spelt it, with its library, its threads and which of its arrays are one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._recorded: set[str] = set()  # this process has dealt with these lines
        self._by_key: Counter[tuple] = Counter()
        self._lines: set[str] = set()  # of the file, as far as it has been read, less the names of their values
        self._spread = Spread()  # of those with values
        self._bytes_read = 0

    def record(self, op: Declaration, live: LiveCall, args: tuple, kwargs: dict[str, Any]) -> None:
        """Under `cubefarm run` it keeps the values too. Then a key is enough to stand for an object."""
        keeps_values = bool(os.environ.get("CUBEFARM_RECORD_VALUES"))
        if live.unwritable and not (keeps_values and live.call.objects and live.key is not None):
            raise CannotRecord(live.unwritable)
        aliases = aliases_among(strided_arrays((args, dict(sorted(kwargs.items())))))
        group = op.name, live.key, live.call.form, aliases
        if live.key is not None and self._by_key[group] >= CALLS_A_KEY:
            return
        call = describe(op_of(op), args, kwargs)
        library = None if call.library == (op.arrays or live.backend.library) else call.library
        threads = live.device().threads if live.backend.runs_on_cores else None
        call = replace(call, library=library, threads=threads, aliases=aliases)
        comment = f"  # key {digest_of(str(live.key).encode())[:8]}" if call.objects else ""
        if not self._is_new(call, comment):
            return
        self._by_key[group] += 1
        if not keeps_values:
            self._append(call, None)
            return
        try:
            if any(map(live.backend.is_capturing, strided_arrays((args, kwargs))[:1])):
                raise CannotRecord("a graph is being captured")
            self._append(call, lambda values: values.save(args, kwargs), comment)
        except CannotRecord as error:
            if call.objects:
                raise
            self._append(call, None)
            raise CannotRecord(f"{error}. Its shapes alone were recorded") from None

    def record_sparingly(self, call: Call, save: Save) -> None:
        """With its values, if it adds to the spread of sizes that the file has."""
        if self._spread.wants(call) and self._is_new(call, ""):
            self._append(call, save, is_wanted=self._spread.wants)

    def keep(self, name: str, content: bytes) -> None:
        """A file that its calls need, in the folder of values."""
        with self._opened():
            self._saved(lambda values: values.put(name, content))

    def _is_new(self, call: Call, comment: str) -> bool:
        if call.text + comment in self._recorded:
            return False
        if len(self._recorded) >= MAX_CALLS:
            raise CannotRecord(f"{MAX_CALLS:,} calls are recorded already; a coarser `key` would need fewer")
        self._recorded.add(call.text + comment)
        _require_readable(call)
        return True

    def _append(
        self, call: Call, save: Save | None, comment: str = "", is_wanted: Callable[[Call], bool] | None = None
    ) -> None:
        line = (replace(call, values="_") if save else call).text + comment
        with self._opened() as file:
            if line in self._lines or (is_wanted and not is_wanted(call)):
                return
            if save:
                line = replace(call, values=self._saved(save)).text + comment
            ended = not self._bytes_read or os.pread(file.fileno(), 1, self._bytes_read - 1) == b"\n"
            file.write((f"{line}\n" if ended else f"\n{line}\n").encode())

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        """Locked, and read to its end."""
        if self.path.lower().endswith(".toml"):
            raise CannotRecord(f"{self.path} would be read as TOML: record into a .txt file")
        try:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "a+b", buffering=0) as file, locked(file):
                self._catch_up(file)
                yield file
        except OSError as error:
            raise CannotRecord(f"{self.path}: {error.strerror}") from None

    def _saved(self, save: Callable[["Values"], T]) -> T:
        from cubefarm.store.values import CannotStore, Values

        values = Values.beside(self.path)
        is_first = not values.folder.exists()
        try:
            name = save(values)
        except (CannotStore, BadInput) as error:
            raise CannotRecord(str(error)) from None
        if is_first:
            print(f"cubefarm: {values.folder} keeps the arguments' values, readable by you alone", file=sys.stderr)
        return name

    def _catch_up(self, file: BinaryIO) -> None:
        from cubefarm.calls.parse import parse_call

        if file.seek(0, os.SEEK_END) < self._bytes_read:  # it was emptied or replaced
            self._lines, self._spread, self._bytes_read = set(), Spread(), 0
        file.seek(self._bytes_read)
        if (text := text_in(file.read())) is None and not self._bytes_read:
            raise CannotRecord(f"{self.path} is not a sweep file, so it is left alone")
        for line in map(str.strip, (text or "").splitlines()):
            self._lines.add(nameless := _VALUES_NAME.sub("_", line))
            if nameless != line:
                with suppress(BadInput):
                    self._spread.add(parse_call(line))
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
