"""What the farm needs of a compiler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cubefarm.compilers.builds import Builds
from cubejit import CompileError, Target, Unsupported
from cubejit.program import Binary, Resources
from cubejit.target import Dim3

Provider = Callable[[str], Binary | None]  # from a program's digest to the binary that a cache has for it


class CodeIdentity(NamedTuple):
    """What an object of a compiler's stands for in a fingerprint."""

    settings: tuple
    code: Mapping[Path, bytes]  # files of C or C++, whose comments do not count
    digests: Mapping[Path, str]  # of all its files


class KernelLaunch(NamedTuple):
    kernel: str
    grid: Dim3
    block: Dim3
    resources: Resources  # with all the shared memory of this launch


@dataclass
class Compiler:
    """An adapter. As it stands it lets the compiler work inside a variant's first run, which is not timed."""

    package: str
    files: tuple[str, ...] = ()  # parts of the paths that are on the stack while it compiles, and at no other time
    preload: tuple[str, ...] = ()  # slow imports that initialise no device, which children can inherit
    soft_packages: tuple[str, ...] = ()  # under a new version of these a choice stays in use, with a warning
    interface: str = ""  # it counts in every fingerprint

    def identify(self, value: object) -> CodeIdentity | None:
        """For an object that holds code which is not Python. Python functions are found in any object."""
        return None

    def divert(self, builds: Builds) -> None:
        """From now on this process compiles nothing, and tells `builds` what it needs and what it launches."""

    def go_offline(self, builds: Builds, target: Target, report: Callable[[KernelLaunch], None]) -> None:
        """As `divert`, for a GPU that is not there: host arrays stand for its own, and launches are only reported."""

    def serve(self, provider: Provider) -> None:
        """From now on this process asks `provider` before it compiles."""

    def is_thread_safe(self) -> bool:
        """Whether two threads may launch its kernels at once. If not, no variant is asked to survive that."""
        return True

    def classify(self, error: BaseException) -> Unsupported | CompileError | None:
        """What one of this compiler's own exceptions means."""
        return None
