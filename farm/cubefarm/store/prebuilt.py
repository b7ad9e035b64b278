"""The binaries that `cubefarm build` leaves in a sweep's folder, so that the sweep need not compile them."""

from pathlib import Path

import msgpack

from cubefarm.util.files import write_whole
from cubejit.program import Binary, digest_of

PREBUILT_NAME = "prebuilt"


def prebuilt_in(out: Path) -> str | None:
    """The folder of such binaries in a sweep's folder, if a build has made one."""
    folder = out.absolute() / PREBUILT_NAME
    return str(folder) if folder.is_dir() else None


class Prebuilt:
    """A folder with a file for each binary. A program's digest covers its code, so no file there is ever stale."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, name: str) -> Binary | None:
        """None also for a damaged one, which is then compiled again."""
        try:
            digest, _, content = self._path(name).read_bytes().partition(b"\n")
        except OSError:
            return None
        return Binary(*msgpack.unpackb(content)) if digest == digest_of(content).encode() else None

    def put(self, name: str, binary: Binary) -> None:
        if binary.unlisted:  # its digest does not cover all of its code
            return
        content = msgpack.packb([binary.image, binary.symbol, binary.log])
        write_whole(self._path(name), digest_of(content).encode() + b"\n" + content)

    def _path(self, name: str) -> Path:
        return self._folder / digest_of(name.encode())
