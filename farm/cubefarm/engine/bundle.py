"""A user's modules and kernel sources, packed for machines that share no file system with this one."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cubefarm.cache import write_whole
from cubefarm.errors import BadInput
from cubefarm.fingerprint.files import CODE_SUFFIXES
from cubefarm.project import import_roots, source_files
from cubefarm.station.settings import Settings
from cubefarm.tunable_set import TunableSet
from cubejit import binaries
from cubejit.program import digest_of

_BESIDE_MODULES = {*CODE_SUFFIXES, ".py", ".json", ".csv", ".txt", ".npy"}
_KEPT_SECONDS = 7 * 86400  # of an unused copy; longer than any sweep
_MAX_UNNAMED_BYTES, _MAX_BYTES = 1 << 20, 256 << 20


class Bundle(NamedTuple):
    files: dict[str, bytes]  # by absolute path, so that relative paths between them still work
    roots: tuple[str, ...]  # of the modules among them

    @classmethod
    def of(cls, sets: Iterable[TunableSet], settings: Settings) -> "Bundle":
        modules, named = source_files(sets)
        beside = [path for folder in {module.parent for module in modules} for path in folder.iterdir()]
        beside += [path for folder in settings.base_folders for path in Path(folder).rglob("*")]
        small = (
            p for p in beside if p.suffix in _BESIDE_MODULES and p.is_file() and p.stat().st_size <= _MAX_UNNAMED_BYTES
        )
        paths = sorted({*modules, *named, *small})
        if (size := sum(path.stat().st_size for path in paths)) > _MAX_BYTES:
            raise BadInput(f"the files to send to the nodes come to {size >> 20} MiB, past {_MAX_BYTES >> 20} MiB")
        return cls({str(path): path.read_bytes() for path in paths}, import_roots(modules))

    def unpack(self, settings: Settings) -> Settings:
        """Writes the files on this machine, and points the settings at them."""
        digest = digest_of(repr([(path, digest_of(content)) for path, content in self.files.items()]).encode())
        mirror = binaries.folder() / "projects" / digest
        mirror.mkdir(0o700, parents=True, exist_ok=True)
        mirror.touch()
        for older in mirror.parent.iterdir():
            with suppress(FileNotFoundError):
                if older.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(older)

        def mirrored(folder: str) -> str:
            os.makedirs(f"{mirror}{folder}", exist_ok=True)
            return f"{mirror}{folder}"

        for name, content in self.files.items():
            if not (path := Path(mirrored(os.path.dirname(name)), os.path.basename(name))).exists():
                write_whole(path, content)
        folders, base_folders = (*settings.folders, *self.roots), settings.base_folders
        return settings._replace(folders=tuple(map(mirrored, folders)), base_folders=tuple(map(mirrored, base_folders)))
