"""Files that processes share: locks, writes that are never seen in part, and scratch folders."""

import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # NFS with no lock manager, and Lustre without `flock`
_MARK = ".held"  # locked while its scratch folder is in use


@contextmanager
def locked(file: Path | IO, wait: bool = True) -> Iterator[bool]:
    """Holds the file's lock, and yields True. Where the file system has no locks, it yields False and goes on.

    Without `wait`, it raises BlockingIOError if another holds the lock. A path that does not exist is created.
    """
    with ExitStack() as stack:
        opened = stack.enter_context(file.open("ab")) if isinstance(file, Path) else file
        try:
            fcntl.flock(opened, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            is_held = False
        else:
            is_held = True
            stack.callback(fcntl.flock, opened, fcntl.LOCK_UN)  # closing would not do: a fork may share the descriptor
        yield is_held


def write_whole(path: Path, content: bytes, sync: bool = True) -> None:
    """Readers see the old file or the new one, never a part. With `sync`, that also holds after a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def scratch_folder(prefix: str, parent: str | None = None) -> Iterator[Path]:
    """A private temporary folder. If this process is killed, the next one that uses `prefix` there removes it."""
    import tempfile  # slow to import, and an application whose binaries are built never needs it

    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with locked(folder / "mark"):
            (folder / "mark").rename(folder / _MARK)  # so that nobody finds the mark before it is locked
            _remove_abandoned(folder.parent, prefix)
            yield folder


def _remove_abandoned(parent: Path, prefix: str) -> None:
    import shutil

    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _MARK).open("r+b") as mark, locked(mark, wait=False) as is_held:
                    if is_held:
                        shutil.rmtree(folder)
