"""The adapter for cubejit: the kernel language, and users' own source files."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from cubefarm.compilers.base import CodeIdentity, Compiler, KernelLaunch, Provider
from cubefarm.compilers.builds import Builds
from cubejit import Observer, Source, Target, binaries, observing
from cubejit.program import CALLING_CONVENTION, Binary, Program, Resources


class ProgramRecipe(NamedTuple):
    program: Program

    @property
    def digest(self) -> str:
        return self.program.digest

    @property
    def travels(self) -> bool:
        return True

    @property
    def cross_compiles(self) -> bool:
        return self.program.is_cuda

    def build(self) -> Binary:
        return binaries.binary_for(self.program)


class _Diverting(Observer):
    allows_simulation = False

    def __init__(self, builds: Builds) -> None:
        self._builds = builds

    @property
    def sees_launches(self) -> bool:  # type: ignore[override]
        """A timed run takes the quick path that production does."""
        return self._builds.trace is not None

    def build(self, program: Program) -> Binary | None:
        return self._builds.require(ProgramRecipe(program))

    def launch(self, program: Program, geometry: tuple, arguments: Sequence) -> bool:
        self.needs(program)
        return True

    def needs(self, program: Program) -> None:
        self._builds.note(program.digest, partial(binaries.binary_for, program))


class _Offline(_Diverting):
    def __init__(self, builds: Builds, target: Target, report: Callable[[KernelLaunch], None]) -> None:
        super().__init__(builds)
        self.offline, self._report = target.name, report

    def offline_launch(self, program: Program, grid: tuple, block: tuple, resources: Resources) -> None:
        self._report(KernelLaunch(program.entry, grid, block, resources))


class CubejitCompiler(Compiler):
    def __init__(self) -> None:
        super().__init__("cubejit", preload=("cubejit.toolchains.gcc",), interface=str(CALLING_CONVENTION))
        self._until_exit = ExitStack()

    def identify(self, value: object) -> CodeIdentity | None:
        if not isinstance(value, Source):
            return None
        settings = value.function, value.language, value.text, value.portable_options
        return CodeIdentity(settings, value.files, value.digests)

    def divert(self, builds: Builds) -> None:
        self._until_exit.enter_context(observing(_Diverting(builds)))

    def go_offline(self, builds: Builds, target: Target, report: Callable[[KernelLaunch], None]) -> None:
        self._until_exit.enter_context(observing(_Offline(builds, target, report)))

    def serve(self, provider: Provider) -> None:
        binaries.providers.append(provider)
