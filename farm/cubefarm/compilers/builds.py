"""Keeps compilers out of the process that times, and watches what it launches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cubefarm.calls.spec import ArraySpec, leaves
from cubejit import CompileError, arrays, binaries, observers
from cubejit.program import Binary, Program, digest_of

Recipe = Program | Callable[[], None]  # a callable fills the cache of another compiler on this machine


class BuildNeeded(BaseException):
    """Abandons a run at its first missing binary. Not an Exception, so that no variant catches it."""

    def __init__(self, digest: str, recipe: Recipe) -> None:
        super().__init__(digest, recipe)
        self.digest, self.recipe = digest, recipe


class CompileTimeout(CompileError):
    pass


class Builds(observers.Observer):
    allows_simulation = False

    def __init__(self) -> None:
        self._results: dict[str, Any] = {}  # a binary or a CompileError, by digest
        self._images: dict[str, str] = {}

    def take_over(self) -> None:
        observers.current = self

    def provide(self, digest: str, result: Any) -> None:
        self._results[digest] = result

    def require(self, digest: str, recipe: Recipe) -> None:
        """Returns once the recipe has been built in another process."""
        if digest not in self._results:
            raise BuildNeeded(digest, recipe)
        if isinstance(self._results[digest], CompileError):
            raise self._results[digest]

    @contextmanager
    def tracing(self, run_launches: bool) -> Iterator[list[tuple[Program, tuple]]]:
        """Yields the launches made: each program, and all else that decides its time."""
        launches: list[tuple[Program, tuple]] = []

        def note(program: Program, geometry: tuple, args: Sequence) -> bool:
            if run_launches:
                launches.append((program, ()))
            else:
                described = tuple(ArraySpec.of(a) if arrays.library(a) else repr(a) for a in leaves(tuple(args)))
                launches.append((program, (self._image_digest(program), geometry, described)))
            return run_launches

        self.launch = note  # type: ignore[method-assign, assignment]
        try:
            yield launches
        finally:
            del self.launch

    def _image_digest(self, program: Program) -> str:
        if program.digest not in self._images:
            self._images[program.digest] = digest_of(binaries.binary_for(program).image)
        return self._images[program.digest]

    def build(self, program: Program) -> Binary:
        self.require(program.digest, program)
        return self._results[program.digest]
