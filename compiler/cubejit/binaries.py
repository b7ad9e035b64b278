"""The binary cache: by content, shared by processes, each binary beside its source."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from cubejit import observers
from cubejit.errors import CompileError
from cubejit.program import Binary, Program, digest_of

# Each is asked for a program's digest before the disk is: binaries that came with an application.
providers: list[Callable[[str], Binary | None]] = []


def folder() -> Path:
    if chosen := os.environ.get("CUBEJIT_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cubejit"


def toolchain(cuda: bool) -> ModuleType:
    from cubejit.toolchains import gcc, nvrtc  # an application whose binaries are shipped never needs them

    return nvrtc if cuda else gcc


def binary_for(program: Program) -> Binary:
    """The shipped, cached or newly compiled binary."""
    for provider in providers:
        if binary := provider(program.digest):
            return binary
    if binary := cached(program):
        return binary
    if observers.current and (binary := observers.current.build(program)):
        return binary
    return _build_once(program)


def cached(program: Program) -> Binary | None:
    _, image_path, notes_path = _paths(program)
    try:
        notes, image = json.loads(notes_path.read_bytes()), image_path.read_bytes()
    except (OSError, ValueError):
        return None
    return Binary(image, notes["symbol"], notes["log"]) if notes["digest"] == digest_of(image) else None


def store(program: Program, binary: Binary) -> None:
    import tempfile

    notes = json.dumps({"symbol": binary.symbol, "log": binary.log, "digest": digest_of(binary.image)})
    folder().mkdir(parents=True, exist_ok=True)
    contents = program.text.encode(errors="surrogateescape"), binary.image, notes.encode()
    for path, content in zip(_paths(program), contents, strict=True):
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, path)


def _build_once(program: Program) -> Binary:
    from filelock import FileLock  # slow to import, and a warm cache never needs it

    try:
        folder().mkdir(parents=True, exist_ok=True)
        with FileLock(folder() / "locks" / program.digest, poll_interval=0.005):
            if not (binary := cached(program)):
                binary = _build(program)
                store(program, binary)
            return binary
    except OSError:  # a read-only or full disk costs the caching only
        return _build(program)


def _build(program: Program) -> Binary:
    if runtime := program.runtime:
        binary = toolchain(cuda=False).build(program, (cached(runtime) or _build_once(runtime)).image)
    else:
        binary = toolchain(program.is_cuda).build(program)
    for path, digest in program.headers:
        if digest_of(Path(path).read_bytes()) != digest:
            raise CompileError(f"{path} was edited after this process read it; run again")
    return binary


def _paths(program: Program) -> list[Path]:
    version = toolchain(program.is_cuda).version()
    name = re.sub(r"\W+", "_", program.entry)[:60]
    stem = f"{name}-{program.target}-{digest_of((program.digest + version).encode())}"
    suffixes = (".cu", ".cubin", ".json") if program.is_cuda else (".cpp", ".so", ".json")
    return [folder() / (stem + suffix) for suffix in suffixes]
