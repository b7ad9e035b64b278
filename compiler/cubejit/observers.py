"""How a tool, such as a tuner, watches or redirects this process's builds and launches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cubejit.program import Binary, Program, Resources


class Observer:
    """Sees each build and launch inside `observing`. As it stands it changes nothing: override what you need."""

    # With an architecture such as "sm_90a" here, host arrays stand for a GPU's. Launches are checked, not run.
    offline: str | None = None
    allows_simulation = True  # a tool that times kernels turns it off
    sees_launches = True  # while it is false, a launch may take a quicker path that calls no observer

    def build(self, program: Program) -> Binary | None:
        """Called for a program that has no binary yet. None lets this process compile it. It may raise."""
        return None

    def launch(self, program: Program, geometry: tuple, arguments: Sequence) -> bool:
        """Called once the binary is loaded, with a geometry in plain values. False skips the launch."""
        return True

    def needs(self, program: Program) -> None:
        """Called by `Launch.precompile`, once the binary is loaded: like calls may launch it, if not this one."""

    def offline_launch(self, program: Program, grid: tuple, block: tuple, resources: Resources) -> None:
        """Called offline in place of a launch, before it is checked. `resources` counts dynamic shared memory too."""


current: Observer | None = None  # for all threads, since a launch may come from one that the observed code started


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    """Puts `observer` in place of the current one until the block ends. None hides the block from observation."""
    global current
    outer, current = current, observer
    try:
        yield
    finally:
        current = outer


def may_launch(program: Program, geometry: tuple, arguments: Sequence) -> bool:
    return current is None or current.launch(program, geometry, arguments)


def report_need(program: Program) -> None:
    if current is not None:
        current.needs(program)


def offline_architecture() -> str | None:
    return current.offline if current else None


def may_simulate() -> bool:
    return current is None or current.allows_simulation
