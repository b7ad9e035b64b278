"""How a device's worker is set up."""

from typing import NamedTuple

COMPILE_SECONDS = 60.0


class Settings(NamedTuple):
    """The same for every worker of a sweep."""

    folders: tuple[str, ...]  # where users' modules are; children work in the first
    preload: tuple[str, ...] = ()  # slow imports, which a replaced child should not repeat
    timeout: float | None = None
    compile_timeout: float = COMPILE_SECONDS
    base_folders: tuple[str, ...] = ()  # the same folders in the revision that a check compares with
    prebuilt: str | None = None  # the folder of the binaries that `cubefarm build` made


class Allocation(NamedTuple):
    """A worker's share of its machine."""

    kind: str
    cores: tuple[int, ...]  # where it times; an accelerator's host code runs there
    spare_cores: tuple[int, ...]  # where it compiles meanwhile; with none, it compiles and times in turn
    memory: int  # bytes, for one child
    machine_cores: tuple[int, ...] = ()  # all that the sweep may use
    locks: tuple[str, ...] = ()  # what it holds while it works, so that other sweeps wait
