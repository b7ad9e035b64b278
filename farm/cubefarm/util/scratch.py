"""Private temporary folders that do not outlast their process, however it ends."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SOCKETS_FOLDER = "/tmp"  # a socket's path has at most 107 bytes, and $TMPDIR may be long
_MARK = ".held-by-cubefarm"  # locked while its folder is in use
# It waits for our end of a pipe to close, as nobody's child, so that what kills our descendants spares it.
# The second removal is for what dying processes still wrote.
_JANITOR = 'exec 3<&0; (read _ <&3; if [ -d "$0" ]; then rm -rf "$0"; sleep 1; rm -rf "$0"; fi) &'


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="cubefarm-", dir=parent))
    with ExitStack() as stack:
        theirs, ours = os.pipe()
        stack.callback(os.close, ours)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        quiet = subprocess.DEVNULL
        janitor = ["/bin/sh", "-c", _JANITOR, str(folder)]
        subprocess.run(janitor, stdin=theirs, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=True)
        os.close(theirs)
        fcntl.flock(stack.enter_context((folder / "mark").open("w")), fcntl.LOCK_EX)
        (folder / "mark").rename(folder / _MARK)
        _remove_abandoned(folder.parent)
        yield folder


def _remove_abandoned(parent: Path) -> None:
    """Those whose janitor was killed too, as when a container or a job is stopped."""
    for folder in parent.glob("cubefarm-*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _MARK).open("r+") as mark:
                    fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
