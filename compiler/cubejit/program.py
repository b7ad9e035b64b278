"""What a compiler takes and what it gives, as plain data that can cross processes and machines."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# Raise it when launches pass their arguments differently: shipped binaries and tuned entries then go stale.
CALLING_CONVENTION = 1


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_of_file(path: str | os.PathLike) -> str | None:
    """None if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return None


@dataclass(frozen=True)
class Program:
    """One function, with all that its build reads, for one target."""

    entry: str  # the function to launch
    target: str  # "sm_90a", or cpu.host.target()
    source: str
    options: tuple[str, ...] = ()  # with no path in them
    prelude: str = ""  # goes before the source, and does not count in its line numbers
    path: str = ""  # of a user's file, for messages and its language
    include_folders: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = ()  # the path and digest of each other file of the user's that a build reads
    runtime: "Program | None" = None  # linked in, from an object file that is compiled once for all
    located_options: tuple[str, ...] | None = None  # `options` with this machine's paths, if they name any
    inputs: tuple[str, ...] = ()  # those of them that are files to compile or link
    other_sources: tuple[str, ...] = ()  # compiled with the same prelude

    @property
    def is_cuda(self) -> bool:
        return self.target.startswith("sm_")

    @property
    def compiler_options(self) -> tuple[str, ...]:
        return self.options if self.located_options is None else self.located_options

    @property
    def text(self) -> str:
        origin = f"#line 1 {json.dumps(self.path, ensure_ascii=False)}\n" if self.path else ""
        return self.prelude + origin + self.source

    @cached_property
    def digest(self) -> str:
        """Contents count and paths do not, so that a binary serves any install."""
        files = [digest for _, digest in self.files] + ([self.runtime.digest] if self.runtime else [])
        parts = [CALLING_CONVENTION, self.entry, self.target, self.options, self.prelude, self.source, files]
        return digest_of(json.dumps(parts).encode())


class Resources(NamedTuple):
    """What a CUDA kernel takes. All but the shared memory is for each thread."""

    registers: int
    spill_bytes: int  # stored in local memory for want of registers
    stack_bytes: int
    shared_bytes: int  # static only: a launch may ask for more


class Binary(NamedTuple):
    image: bytes  # a shared object or a cubin
    symbol: str  # the entry's name in the image
    log: str  # the compiler's remarks
    # The path and digest of each user's file that the compiler or linker says it read, beyond the program's `files`.
    unlisted: tuple[tuple[str, str], ...] = ()

    @property
    def resources(self) -> Resources | None:
        """None for a CPU's binary, and for one that came in a tune cache, which keeps no log."""
        _, found, rest = self.log.partition(f"Compiling entry function '{self.symbol}'")
        if not found:
            return None
        report = rest.partition("Compiling entry function")[0]
        units = "registers", "bytes spill stores", "bytes stack frame", "bytes smem"
        figures = [re.search(rf"(\d+) {unit}", report) for unit in units]
        return Resources(*(int(figure[1]) if figure else 0 for figure in figures))

    def is_current(self) -> bool:
        """Whether no unlisted file has changed. One that is gone is no change: a server need not have it."""
        return all(digest_of_file(path) in (digest, None) for path, digest in self.unlisted)
