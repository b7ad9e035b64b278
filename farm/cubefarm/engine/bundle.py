"""A user's modules and kernel sources, packed for machines that share no file system with this one."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cubefarm.cache import write_whole
from cubefarm.errors import BadInput
from cubefarm.fingerprint.reach import is_installed, reach
from cubefarm.tunable_set import TunableSet
from cubejit import binaries
from cubejit.program import digest_of

_BESIDE_MODULES = {".py", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".json", ".csv", ".txt", ".npy"}
_MAX_UNNAMED_BYTES, _MAX_BYTES = 1 << 20, 256 << 20


class Bundle(NamedTuple):
    files: dict[str, bytes]  # by absolute path, so that relative paths between them still work
    folders: tuple[str, ...]  # where imports start

    @classmethod
    def of(cls, sets: Iterable[TunableSet], folders: tuple[str, ...]) -> "Bundle":
        modules, named = source_files(sets)
        beside = (path for folder in {module.parent for module in modules} for path in folder.iterdir())
        small = (
            p for p in beside if p.suffix in _BESIDE_MODULES and p.is_file() and p.stat().st_size <= _MAX_UNNAMED_BYTES
        )
        paths = sorted({*modules, *named, *small})
        if (size := sum(path.stat().st_size for path in paths)) > _MAX_BYTES:
            raise BadInput(f"the files to send to the nodes come to {size >> 20} MiB, past {_MAX_BYTES >> 20} MiB")
        roots = [root for root in (str(Path(entry).absolute()) for entry in sys.path) if _holds_module(root, modules)]
        return cls({str(path): path.read_bytes() for path in paths}, tuple(dict.fromkeys([*folders, *roots])))

    def unpack(self) -> tuple[str, ...]:
        """Writes the files on this machine, and returns where the folders are."""
        digest = digest_of(repr([(path, digest_of(content)) for path, content in self.files.items()]).encode())
        root = binaries.folder() / "projects" / digest
        root.mkdir(0o700, parents=True, exist_ok=True)
        for name, content in self.files.items():
            if not (path := Path(f"{root}{name}")).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, content)
        for folder in self.folders:
            Path(f"{root}{folder}").mkdir(parents=True, exist_ok=True)
        return tuple(f"{root}{folder}" for folder in self.folders)


def source_files(sets: Iterable[TunableSet]) -> tuple[set[Path], set[Path]]:
    """The imported modules that are not installed, and the other files that the sets reach."""
    packages = {name for name in list(sys.modules) if "." not in name and name[:2] != "__" and not is_installed(name)}
    files = (
        getattr(module, "__file__", None)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in packages
    )
    named = {
        path for tunables in sets for tunable in tunables.tunables.values() for path in reach(tunables, tunable).files
    }
    return {Path(file).absolute() for file in files if file and Path(file).is_file()}, named


def _holds_module(root: str, modules: set[Path]) -> bool:
    return any(module.is_relative_to(root) for module in modules)
