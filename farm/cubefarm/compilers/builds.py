"""Keeps compilers out of the process that times, and notes the programs that it launches."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from cubejit import CompileError
from cubejit.program import Binary, Resources

Built = Binary | CompileError | None  # None if the recipe left its result in the compiler's own cache


class Recipe(Protocol):
    """One compile, which can be sent to another process."""

    @property
    def digest(self) -> str: ...

    @property
    def travels(self) -> bool:
        """Whether `build` returns the binary, so that one machine can build for its like."""

    @property
    def cross_compiles(self) -> bool:
        """Whether any machine can build it."""

    def build(self) -> Binary | None:
        """Raises CompileError."""


class BuildNeeded(BaseException):
    """Abandons a run at its first missing binary. Not an Exception, so that no variant catches it."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.recipe = recipe


class CompileTimeout(CompileError):
    pass


@dataclass
class Trace:
    """The programs that a run used."""

    binaries: dict[str, Callable[[], Binary]] = field(default_factory=dict)  # by the program's digest
    loaded_at: float | None = None  # when the last of them was first launched, by perf_counter

    def resources(self) -> Resources | None:
        """The most of each that any of its GPU kernels takes."""
        from cubejit.cuda.cubin import resources_of  # an application never needs it

        each = [resources for binary in self.binaries.values() if (resources := resources_of(binary()))]
        return Resources(*map(max, zip(*each, strict=True))) if each else None


class Builds:
    """The timing process's side of compiling. The adapters call `require` and `note`."""

    def __init__(self) -> None:
        self._results: dict[str, Built] = {}
        self.trace: Trace | None = None

    def provide(self, digest: str, result: Built) -> None:
        self._results[digest] = result

    def require(self, recipe: Recipe) -> Binary | None:
        """Returns once the recipe has been built in another process."""
        if recipe.digest not in self._results:
            raise BuildNeeded(recipe)
        if isinstance(result := self._results[recipe.digest], CompileError):
            raise result
        return result

    def note(self, digest: str, binary: Callable[[], Binary]) -> None:
        """The run uses this program, so a choice must ship it."""
        if self.trace and digest not in self.trace.binaries:
            self.trace.binaries[digest] = binary
            self.trace.loaded_at = time.perf_counter()

    @contextmanager
    def tracing(self) -> Iterator[Trace]:
        outer, self.trace = self.trace, Trace()
        try:
            yield self.trace
        finally:
            self.trace = outer
