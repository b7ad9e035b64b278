"""Loads a CPU program into this process."""

import ctypes
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cubejit.binaries import binary_for
from cubejit.errors import CompileError
from cubejit.libraries import with_library_folders
from cubejit.program import Program

_loaded: dict[str, ctypes.CDLL] = {}
_serials = itertools.count()
_process = ctypes.CDLL(None)


def load(program: Program, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    if program.digest not in _loaded:
        _loaded[program.digest] = _load_image(with_library_folders(binary_for(program).image, program), mode)
    return _loaded[program.digest]


def _load_image(image: bytes, mode: int) -> ctypes.CDLL:
    """From memory, so that a read-only file system will do."""
    with open(os.memfd_create("cubejit"), "wb") as file:
        file.write(image)
        file.flush()
        try:
            with _floating_point_mode_kept():
                return ctypes.CDLL(_unused_path(file.fileno()), mode)
        except OSError as error:
            raise CompileError(f"the binary does not load: {error}") from None


@contextmanager
def _floating_point_mode_kept() -> Iterator[None]:
    """A library that was linked with -ffast-math or -Ofast turns on flush-to-zero in the thread that loads it."""
    environment = ctypes.create_string_buffer(256)  # more than any machine's fenv_t
    _process.fegetenv(environment)
    try:
        yield
    finally:
        _process.fesetenv(environment)


def _unused_path(descriptor: int) -> str:
    """dlopen knows a library by its path, and descriptors are reused: spell a serial number into the path."""
    serial = f"{next(_serials):b}".replace("1", "./").replace("0", "/")
    return f"/proc/self/fd/{serial}{descriptor}"
