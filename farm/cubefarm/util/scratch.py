"""Private temporary folders that do not outlast their process, however it ends."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cubejit import files

SOCKETS_FOLDER = "/tmp"  # a socket's path has at most 107 bytes, and $TMPDIR may be long
# It waits for our end of a pipe to close, as nobody's child, so that what kills our descendants spares it.
# The second removal is for what dying processes still wrote.
_JANITOR = 'exec 3<&0; (read _ <&3; if [ -d "$0" ]; then rm -rf "$0"; sleep 1; rm -rf "$0"; fi) &'


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """Unlike a compiler's, it may be large, so a janitor process removes it as soon as this one is killed."""
    theirs, ours = os.pipe()
    with open(ours, "wb"), open(theirs, "rb") as lifeline, files.scratch_folder("cubefarm-", parent) as folder:
        quiet = subprocess.DEVNULL
        janitor = ["/bin/sh", "-c", _JANITOR, str(folder)]
        subprocess.run(janitor, stdin=lifeline, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=True)
        yield folder
