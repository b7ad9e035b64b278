"""How a station is set up."""

from typing import NamedTuple


class Settings(NamedTuple):
    """The same for every station of a sweep."""

    folders: tuple[str, ...]  # where users' modules are; children work in the first
    preload: tuple[str, ...] = ()  # slow imports, which a replaced child should not repeat
    timeout: float | None = None
    compile_timeout: float = 60.0
    base_folders: tuple[str, ...] = ()  # the same folders in the revision that a check compares with


class Allocation(NamedTuple):
    """A station's share of its machine."""

    kind: str  # "cpu" or "cuda"
    cores: tuple[int, ...]  # where it times; a GPU's host code runs there
    spare_cores: tuple[int, ...]  # where it compiles meanwhile; with none, it compiles and times in turn
    memory: int  # bytes, for one child
    turns: tuple[str, ...] = ()  # what it holds while it works, so that other sweeps wait
