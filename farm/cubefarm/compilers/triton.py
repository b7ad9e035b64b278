"""Moves Triton's compiles to the children that build. They fill Triton's own cache, which the launch then hits."""

import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from cubefarm.compilers.base import Compiler, KernelLaunch
from cubefarm.compilers.builds import Builds
from cubejit import CompileError, Target, Unsupported
from cubejit.program import digest_of


class TritonRecipe(NamedTuple):
    digest: str
    request: bytes
    travels: bool = False
    cross_compiles: bool = False

    def build(self) -> None:
        try:
            import_module("triton").compile(*pickle.loads(self.request))
        except Exception as error:
            raise CompileError("\n".join(map(str, filter(None, [error, error.__cause__])))) from None


class TritonCompiler(Compiler):
    def __init__(self) -> None:
        super().__init__(
            "triton",
            files=("/triton/compiler/", "/triton/runtime/build.py"),
            preload=("triton",),
            soft_packages=("triton",),
        )

    def divert(self, builds: Builds) -> None:
        """Wraps the compiler itself: with a `jit_cache_hook` set, Triton fails on kernels that take a function."""
        compiler: Any = import_module("triton.compiler")
        compile_here = compiler.compile

        def compile_elsewhere(source: Any, target: Any = None, options: Any = None, **rest: Any) -> Any:
            if target and (request := _pickled((source, target, options))):
                builds.require(TritonRecipe(digest_of(repr((source.hash(), target, options)).encode()), request))
            return compile_here(source, target, options, **rest)

        compiler.compile = compile_elsewhere

    def go_offline(self, builds: Builds, target: Target, report: Callable[[KernelLaunch], None]) -> None:
        os.environ.pop("TRITON_INTERPRET", None)  # before the import, which reads it
        from cubefarm.compilers import triton_offline

        triton_offline.go_offline(target, report)
        self.divert(builds)

    def classify(self, error: BaseException) -> Unsupported | None:
        return Unsupported(str(error)) if isinstance(error, sys.modules["triton"].OutOfResources) else None


def _pickled(request: tuple) -> bytes | None:
    """None if another process could not find the kernel, such as one made inside a function."""
    file = io.BytesIO()
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        _KernelPickler(file).dump(request)
        return file.getvalue()
    return None


class _KernelPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, sys.modules["triton"].JITFunction):
            return NotImplemented
        if _kernel_named(value.__module__, value.__qualname__) is not value:
            raise pickle.PicklingError(f"no module holds {value}")
        return _kernel_named, (value.__module__, value.__qualname__)


def _kernel_named(module: str, name: str) -> Any:
    kernel = getattr(import_module(module), name, None)
    while kernel is not None and not isinstance(kernel, sys.modules["triton"].JITFunction):
        kernel = getattr(kernel, "fn", None)  # under autotune or heuristics
    return kernel
