"""The binary cache: by content, shared by processes, each binary beside its source."""

import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from cubejit import observers
from cubejit.errors import CompileError
from cubejit.files import locked, write_whole
from cubejit.program import Binary, Program, digest_of, digest_of_file

# Each is asked for a program's digest before the disk is: binaries that came with an application.
providers: list[Callable[[str], Binary | None]] = []


def folder() -> Path:
    if chosen := os.environ.get("CUBEJIT_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return _folder_without_home() if caches.startswith("~") else Path(caches, "cubejit")


@cache
def _folder_without_home() -> Path:
    """For a user whom the system does not know, as under `docker run --user`."""
    import tempfile

    path = Path(tempfile.gettempdir(), f"cubejit-{os.getuid()}")
    path.mkdir(0o700, exist_ok=True)
    status = path.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:  # others could put code there for us to load
        return Path(tempfile.mkdtemp(prefix=f"{path.name}-"))
    return path


def toolchain(cuda: bool) -> ModuleType:
    from cubejit.toolchains import gcc, nvrtc  # an application whose binaries are shipped never needs them

    return nvrtc if cuda else gcc


def binary_for(program: Program) -> Binary:
    """The shipped, cached or newly compiled binary."""
    for provider in providers:
        if (binary := provider(program.digest)) and binary.is_current():
            return binary
    if binary := cached(program):
        return binary
    if observers.current and (binary := observers.current.build(program)):
        return binary
    return _build_once(program)


def cached(program: Program) -> Binary | None:
    """None also if it is damaged, or if a file that it was built from has changed."""
    try:
        _, image_path, notes_path = _paths(program)
        (digest, notes), image = notes_path.read_bytes().split(b"\n"), image_path.read_bytes()
    except (OSError, ValueError):
        return None
    if digest != digest_of(notes + image).encode():
        return None
    symbol, log, unlisted = json.loads(notes)
    binary = Binary(image, symbol, log, tuple(map(tuple, unlisted)))
    return binary if all(digest_of_file(path) == digest for path, digest in binary.unlisted) else None


def store(program: Program, binary: Binary) -> None:
    """Raises OSError, and leaves no part of the binary behind, if the disk is full or read-only."""
    notes = json.dumps([binary.symbol, binary.log, binary.unlisted]).encode()
    signed_notes = digest_of(notes + binary.image).encode() + b"\n" + notes
    paths, contents = _paths(program), (program.text.encode(errors="surrogateescape"), binary.image, signed_notes)
    try:
        for path, content in zip(paths, contents, strict=True):
            write_whole(path, content, sync=False)  # the digest shows what a power cut did
    except OSError:
        for path in paths:
            path.unlink(missing_ok=True)
        raise


def _build_once(program: Program) -> Binary:
    """A read-only or full disk costs the caching only."""
    with ExitStack() as stack:
        with suppress(OSError):
            (locks := folder() / "locks").mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(locks / program.digest))
        if not (binary := cached(program)):
            binary = _build(program)
            with suppress(OSError):
                store(program, binary)
        return binary


def _build(program: Program) -> Binary:
    if program.is_cuda:
        binary = toolchain(cuda=True).build(program)
    else:
        runtime = program.runtime and (cached(program.runtime) or _build_once(program.runtime)).image
        binary = toolchain(cuda=False).build(program, runtime, folder() / "headers")
    for path, digest in program.files:
        if digest_of_file(path) != digest:
            raise CompileError(f"{path} was edited after this process read it; run again")
    return binary


def _paths(program: Program) -> list[Path]:
    version = toolchain(program.is_cuda).version()
    name = re.sub(r"\W+", "_", program.entry)[:60]
    stem = f"{name}-{program.target}-{digest_of((program.digest + version).encode())}"
    suffixes = (".cu", ".cubin", ".notes") if program.is_cuda else (".cpp", ".so", ".notes")
    return [folder() / (stem + suffix) for suffix in suffixes]
