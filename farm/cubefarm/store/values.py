"""The values of recorded calls: a private folder of bounded size, in which each buffer is stored once.

A call is a pickle, so a folder of values deserves the same trust as the program that wrote it.
"""

import hashlib
import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cubefarm.backends import HOST
from cubefarm.backends.arrays import buffers
from cubefarm.backends.arrays.buffers import Buffer, LiveBuffer, View
from cubefarm.calls.recorded import FOLDER_SUFFIX, find_recorded
from cubefarm.errors import BadInput
from cubefarm.util.files import write_whole
from cubefarm.util.pickling import Reducer, pickled, unpickled
from cubejit.arrays import Array

WHOLE_FLOATS_BYTES, MAX_BYTES = 1 << 30, 4 << 30  # of a folder
# A sample is a few runs of bytes, each repeated over its part of the buffer. Common row lengths divide a run, so
# columns keep their meaning. It is no power of two, so a kernel that reads the wrong block still reads other values.
_RUNS, _RUN_BYTES = 8, 15 * 4096


class CannotStore(Exception):
    """The arguments cannot be pickled, or the folder is full."""


class Replay(NamedTuple):
    """A recorded call's arguments, in new memory."""

    args: tuple
    kwargs: dict[str, Any]
    arrays: list[Array]  # all of them, those inside objects too
    buffers: list[Array]  # flat arrays that cover the memory of these


class _StoredCall(NamedTuple):
    buffers: list[tuple[Buffer, str]]  # each with the name of its file
    views: list[View]
    arguments: bytes  # a pickle that refers to the views by number


class Values:
    """A folder of values. Processes that share one must take turns at `save`, or it may pass its limit."""

    def __init__(self, folder: Path, whole_floats_bytes: int = WHOLE_FLOATS_BYTES, max_bytes: int = MAX_BYTES) -> None:
        self.folder, self._whole_floats_bytes, self._max_bytes = folder, whole_floats_bytes, max_bytes
        self._used = 0

    @classmethod
    def beside(cls, sweep_file: str | os.PathLike) -> "Values":
        return cls(Path(f"{os.fspath(sweep_file)}{FOLDER_SUFFIX}"))

    @classmethod
    def holding(cls, name: str) -> "Values":
        """The folder that has a call's values. It is found as a module is, in a folder on `sys.path`."""
        if not (path := find_recorded(f"{name}.call")):
            raise BadInput(
                f"the recorded values {name} are in no folder named FILE{FOLDER_SUFFIX} in the current folder, "
                "beside the given file or on PYTHONPATH: put that folder there, or record again"
            )
        return cls(path.parent)

    def save(self, args: tuple, kwargs: dict[str, Any], reducer: Reducer | None = None, alignment: int = 0) -> str:
        """Stores the arguments as they are now, and returns their name.

        With `alignment`, a buffer keeps no more than that or its library's own, so that the name owes nothing to luck.
        """
        try:
            arguments, found = pickled((args, kwargs), reducer, set_aside=buffers.is_plain)
        except pickle.PicklingError as error:
            raise CannotStore(f"its arguments cannot be pickled: {error}") from None
        live, views = buffers.take_apart(found)
        self._open()
        stored = [(buffer.described(), self._save_buffer(buffer)) for buffer in live]
        if alignment:
            stored = [(buffer.without_luck(alignment), file) for buffer, file in stored]
        return self._save_once(pickle.dumps(_StoredCall(stored, views, arguments)), ".call").removesuffix(".call")

    def load(self, name: str, kind: str) -> Replay:
        """For a device of this kind. If only some arrays were on an accelerator, the others stay on the host."""
        call = self._call(name)
        is_mixed = len({buffer.kind for buffer, _ in call.buffers}) > 1
        memory, covering = [], []
        for number, (buffer, file) in enumerate(call.buffers):
            own_kind = HOST if is_mixed and buffer.kind == HOST else kind
            memory.append(buffer.allocate(self._content(buffer, file), own_kind))
            covering += buffers.covering(buffer, [view for view in call.views if view.buffer == number])
        found = [view.on(memory) for view in call.views]
        args, kwargs = unpickled(call.arguments, found)
        return Replay(args, kwargs, found, [view.on(memory) for view in covering])

    def require_whole(self, name: str) -> None:
        for path in self.files(name):
            if not path.is_file():
                raise BadInput(f"{path} is missing: copy the whole folder, or record again")

    def files(self, name: str) -> list[Path]:
        """All that `load` reads."""
        return [self.folder / file for file in (f"{name}.call", *(file for _, file in self._call(name).buffers))]

    def put(self, file: str, content: bytes) -> None:
        """Keeps something else that the calls need, for `find_recorded`."""
        self._open()
        self._write(file, content)

    def _open(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        self._used = sum(entry.stat().st_size for entry in os.scandir(self.folder))
        if not self._used:
            # Git drops the space, and ignores all. `ray rsync-up` reads this file too, keeps the space, and sends all.
            self._write(".gitignore", b"* \n")

    def _save_buffer(self, live: LiveBuffer) -> str:
        buffer = live.described()
        fits = self._used + buffer.size <= self._whole_floats_bytes
        if buffer.floats_only and not fits and buffer.size > _RUNS * _RUN_BYTES:
            runs = [live.read(part.start, _RUN_BYTES) for part in _parts(buffer.size)]
            return self._save_once(np.concatenate(runs).data, ".sample")
        if buffer.size > self._max_bytes:  # before it is copied from a GPU
            raise self._full()
        return self._save_once(live.read(0, buffer.size).data, ".whole")

    def _save_once(self, content: bytes | memoryview, suffix: str) -> str:
        file = _digest(content) + suffix
        if not (self.folder / file).exists():
            self._write(file, content)
        return file

    def _write(self, file: str, content: Any) -> None:
        if self._used + len(content) > self._max_bytes:
            raise self._full()
        write_whole(self.folder / file, content)
        (self.folder / file).chmod(0o600)
        self._used += len(content)

    def _full(self) -> CannotStore:
        return CannotStore(f"its values would take {self.folder} past the limit of {self._max_bytes / 2**30:g} GiB")

    def _call(self, name: str) -> _StoredCall:
        return pickle.loads(self._read(f"{name}.call").data)

    def _content(self, buffer: Buffer, file: str) -> np.ndarray:
        stored = self._read(file)
        if not file.endswith(".sample"):
            return stored
        content = np.empty(buffer.size, np.uint8)
        for part, run in zip(_parts(buffer.size), stored.reshape(_RUNS, _RUN_BYTES), strict=True):
            content[part.start : part.stop] = np.resize(run, len(part))
        return content

    def _read(self, file: str) -> np.ndarray:
        path = self.folder / file
        try:
            content = np.fromfile(path, np.uint8)
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}; copy the whole folder, or record again") from None
        if _digest(content.data) != path.stem:
            raise BadInput(f"{path} is truncated or corrupt: copy it again, or record again")
        return content


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _parts(size: int) -> list[range]:
    """What each run of a sample stands for."""
    starts = [size // _RUN_BYTES * index // _RUNS * _RUN_BYTES for index in range(_RUNS)]
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], size], strict=True)]
