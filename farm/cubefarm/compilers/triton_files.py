"""Triton's binaries as a cache ships them: a kernel's cubin and metadata, and the C modules that launch it.

Each file is named by Triton's own key, which covers its build, the options and the kernel's source. A module's name
also has Python's version. So a file made for anything else is never asked for.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
from triton.compiler import CompiledKernel
from triton.runtime.cache import FileCacheManager, triton_key

from cubejit.program import digest_of

_BINARY_SUFFIXES = (".cubin", ".hsaco")


def supply_from(shipped: Callable[[str], bytes | None]) -> None:
    """What Triton's own cache lacks is then asked of `shipped`, by name, and copied there before Triton builds it."""

    class Supplied(_manager_class()):  # type: ignore[misc]
        def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
            super().__init__(key, override=override, dump=dump)
            self._shipped_key = None if override or dump else key

        def get_file(self, filename: str) -> str | None:
            return super().get_file(filename) or self._copy_shipped(filename)

        def get_group(self, filename: str) -> dict[str, str] | None:
            if found := super().get_group(filename):
                return found
            for suffix in _BINARY_SUFFIXES:
                binary = filename.removesuffix(".json") + suffix
                if (path := self._copy_shipped(binary)) and (metadata := self._copy_shipped(filename)):
                    return {binary: path, filename: metadata}
            return None

        def _copy_shipped(self, filename: str) -> str | None:
            content = shipped(_name_of(self._shipped_key, filename)) if self._shipped_key else None
            return None if content is None else self.put(content, filename)

    triton.knobs.cache.manager_class = Supplied


class UsedFiles:
    """Watches this process, so as to tell which files a launch needs."""

    def __init__(self, on_launch: Callable[[CompiledKernel], None]) -> None:
        self._modules: dict[str, Path] = {}  # by name
        self._launchers: dict[str, dict[str, Path]] = {}  # by the hash of a kernel
        self._last_modules: dict[str, Path] = {}
        self._watch_modules()
        self._watch_launches(on_launch)

    def of(self, kernel: CompiledKernel) -> dict[str, Path]:
        """By name."""
        paths = [Path(path) for path in kernel.metadata_group.values()]
        own = {_name_of(path.parent.name, path.name): path for path in paths if _is_needed(path)}
        return own | self._launchers.get(kernel.hash, {}) | self._modules

    def _watch_modules(self) -> None:
        def note(key: str, filename: str, path: str | None) -> str | None:
            if path and filename.endswith(".so"):
                noted = self._modules if _is_utility(filename) else self._last_modules
                noted[_name_of(key, filename)] = Path(path)
            return path

        class Watched(_manager_class()):  # type: ignore[misc]
            def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
                super().__init__(key, override=override, dump=dump)
                self._watched_key = key

            def get_file(self, filename: str) -> str | None:
                return note(self._watched_key, filename, super().get_file(filename))

            def put(self, data: Any, filename: str, binary: bool = True) -> str | None:
                return note(self._watched_key, filename, super().put(data, filename, binary))

        triton.knobs.cache.manager_class = Watched

    def _watch_launches(self, on_launch: Callable[[CompiledKernel], None]) -> None:
        load, launcher_of = CompiledKernel._init_handles, CompiledKernel.run.fget

        def load_and_note(kernel: CompiledKernel) -> None:
            self._last_modules = self._launchers.setdefault(kernel.hash, {})
            load(kernel)

        def note_and_launch(kernel: CompiledKernel) -> Any:
            launcher = launcher_of(kernel)
            on_launch(kernel)
            return launcher

        CompiledKernel._init_handles = load_and_note
        CompiledKernel.run = property(note_and_launch)


def _manager_class() -> type:
    return triton.knobs.cache.manager_class or FileCacheManager


def _is_needed(path: Path) -> bool:
    return path.suffix in (".json", *_BINARY_SUFFIXES)


def _is_utility(filename: str) -> bool:
    """The one module that all kernels share. Before Triton 3.7, each signature has a launcher of its own too."""
    return filename.partition(".")[0].endswith("_utils")


def _name_of(key: str, filename: str) -> str:
    if _is_utility(filename):  # its own key may hold the folder that Triton is installed in
        key = digest_of(triton_key().encode())
    return f"triton/{key}/{filename}"
