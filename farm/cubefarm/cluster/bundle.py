"""A user's modules and kernel sources, packed for machines that share no file system with this one."""

import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cubefarm.cluster.sent_values import SentValues
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.fingerprint.files import CODE_SUFFIXES
from cubefarm.declare.project import import_roots, source_files
from cubefarm.errors import BadInput
from cubefarm.util.files import write_whole
from cubefarm.worker.settings import Settings
from cubejit import binaries
from cubejit.program import digest_of

_DATA_SUFFIXES = (".json", ".csv", ".txt", ".npy")
_END_OF_A_STRING = re.compile(r"""(?<![^"'/\n])[^"'/\n]++(?=["'])""")
_IMPORT = re.compile(r"^[ \t]*(?:from|import) [^(\n]*(?:\([^)]*)?", re.MULTILINE)
_KEPT_SECONDS = 7 * 86400  # of an unused copy; longer than any sweep
_MAX_DATA_BYTES, _MAX_BYTES = 1 << 20, 256 << 20


class Bundle(NamedTuple):
    files: dict[str, bytes]  # by absolute path, so that relative paths between them still work
    roots: tuple[str, ...]  # of the modules among them
    values: SentValues | None = None

    @classmethod
    def of(cls, sets: Iterable[Declaration], settings: Settings) -> "Bundle":
        modules, named = source_files(sets)
        base = [path for folder in settings.base_folders for path in Path(folder).rglob("*") if path.is_file()]
        base_modules = {path for path in base if path.suffix == ".py"}
        beside = [path for folder in {module.parent for module in modules} for path in folder.iterdir()]
        extra = {path for path in (*base, *beside) if path.suffix in CODE_SUFFIXES}
        extra |= _named_beside(modules | base_modules)
        small = (path for path in extra if os.path.isfile(path) and path.stat().st_size <= _MAX_DATA_BYTES)
        prebuilt = Path(settings.prebuilt).iterdir() if settings.prebuilt else ()
        paths = sorted({*modules, *named, *small, *prebuilt})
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
        settings = settings._replace(
            folders=tuple(map(mirrored, folders)),
            base_folders=tuple(map(mirrored, base_folders)),
            prebuilt=settings.prebuilt and mirrored(settings.prebuilt),
        )
        return self.values.settle(settings) if self.values else settings


def _named_beside(modules: set[Path]) -> set[Path]:
    """The data files and modules that their strings and imports may name. Other files there may hold secrets."""
    found, unread = set(modules), list(modules)
    while unread:
        if (module := unread.pop()).suffix == ".py":
            text = module.read_text(errors="replace")
            words = {*_END_OF_A_STRING.findall(text), *re.findall(r"\w+", " ".join(_IMPORT.findall(text)))}
            names = {word if word.endswith(_DATA_SUFFIXES) else f"{word}.py" for word in words}
            names |= {module.stem + word for word in words if word in _DATA_SUFFIXES}
            unread += (new := set(filter(os.path.isfile, map(module.parent.joinpath, names))) - found)
            found |= new
    return found
