"""The adapter for Triton. Its compiles move to the children that build, and fill its cache for the launch to hit."""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from cubefarm.compilers.base import Compiler, KernelLaunch, Provider
from cubefarm.compilers.builds import Builds
from cubejit import CompileError, Target, Unsupported
from cubejit.program import Binary, digest_of


class TritonRecipe(NamedTuple):
    digest: str
    request: bytes
    folders: list[str]  # where the kernel's module may be
    travels: bool = False
    cross_compiles: bool = False

    def build(self) -> None:
        from cubefarm.compilers.triton_kernels import search_also

        search_also(self.folders)
        TRITON.use_shipped_binaries()
        try:
            import_module("triton").compile(*pickle.loads(self.request))
        except Exception as error:
            raise _compile_error(error) from None


class TritonCompiler(Compiler):
    """It imports Triton only once the process has."""

    def __init__(self) -> None:
        super().__init__(
            "triton",
            files=("/triton/compiler/", "/triton/runtime/build.py"),
            preload=("triton",),
            soft_packages=("triton",),
        )
        self._providers: list[Provider] = []
        self._is_supplied = False

    def serve(self, provider: Provider) -> None:
        self._providers.append(provider)

    def use_shipped_binaries(self) -> None:
        """From now on Triton asks the providers for what its own cache lacks."""
        from cubefarm.compilers.triton_files import supply_from

        if not self._is_supplied:
            self._is_supplied = True
            supply_from(self._shipped)

    def divert(self, builds: Builds) -> None:
        """Wraps the compiler itself: with a `jit_cache_hook` set, Triton fails on kernels that take a function."""
        from cubefarm.compilers.triton_files import UsedFiles

        compiler: Any = import_module("triton.compiler")
        compile_here = compiler.compile

        def compile_elsewhere(source: Any, target: Any = None, options: Any = None, **rest: Any) -> Any:
            if target and (recipe := _recipe(source, target, options)):
                builds.require(recipe)
            return compile_here(source, target, options, **rest)

        def note_files(kernel: Any) -> None:
            for name, path in used.of(kernel).items() if builds.trace else ():
                builds.note(name, partial(_binary_in, path))

        compiler.compile = compile_elsewhere
        self.use_shipped_binaries()
        used = UsedFiles(on_launch=note_files)

    def go_offline(self, builds: Builds, target: Target, report: Callable[[KernelLaunch], None]) -> None:
        os.environ.pop("TRITON_INTERPRET", None)  # before the import, which reads it
        from cubefarm.compilers import triton_offline

        triton_offline.go_offline(target, report)
        self.divert(builds)

    def is_thread_safe(self) -> bool:
        """The interpreter patches `triton.language` for the length of each launch."""
        return not sys.modules["triton"].knobs.runtime.interpret

    def classify(self, error: BaseException) -> Unsupported | CompileError | None:
        if isinstance(error, sys.modules["triton"].OutOfResources):
            return Unsupported(str(error))
        if isinstance(error, (sys.modules["triton"].CompilationError, sys.modules["triton.runtime.errors"].PTXASError)):
            return _compile_error(error)
        if isinstance(error, RuntimeError) and str(error).startswith("0 active drivers"):
            return Unsupported("Triton finds no GPU: sweep where there is one, or set TRITON_INTERPRET=1")
        return None

    def _shipped(self, name: str) -> bytes | None:
        binaries = (provider(name) for provider in self._providers)
        return next((binary.image for binary in binaries if binary), None)


def _recipe(source: Any, target: Any, options: Any) -> TritonRecipe | None:
    """None if the kernel cannot reach another process."""
    from cubefarm.compilers.triton_kernels import own_folders, reduce_kernel
    from cubefarm.util.pickling import pickled

    with suppress(pickle.PicklingError):
        request = pickled((source, target, options), reduce_kernel)[0]
        return TritonRecipe(digest_of(repr((source.hash(), target, options)).encode()), request, own_folders())
    return None


def _compile_error(error: BaseException) -> CompileError:
    return CompileError("\n".join(map(str, filter(None, [error, error.__cause__]))))


def _binary_in(path: Path) -> Binary:
    return Binary(path.read_bytes(), path.name, "")


TRITON = TritonCompiler()
