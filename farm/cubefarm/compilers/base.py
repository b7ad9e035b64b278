"""What the farm needs of a compiler."""

from collections.abc import Callable
from dataclasses import dataclass

from cubefarm.compilers.builds import Builds
from cubejit import CompileError, Unsupported
from cubejit.program import Binary

Provider = Callable[[str], Binary | None]  # from a program's digest to the binary that a cache has for it


@dataclass
class Compiler:
    """An adapter. As it stands it lets the compiler work inside a variant's first run, which is not timed."""

    package: str
    files: tuple[str, ...] = ()  # parts of the paths that are on the stack while it compiles, and at no other time
    preload: tuple[str, ...] = ()  # slow imports that initialise no device, which children can inherit

    def divert(self, builds: Builds) -> None:
        """From now on this process compiles nothing, and tells `builds` what it needs and what it launches."""

    def serve(self, provider: Provider) -> None:
        """From now on this process asks `provider` before it compiles."""

    def classify(self, error: BaseException) -> Unsupported | CompileError | None:
        """What one of this compiler's own exceptions means."""
        return None
