"""Loads a CPU program into this process."""

import ctypes
import itertools
import os

from cubejit.binaries import binary_for
from cubejit.errors import CompileError
from cubejit.program import Program

_loaded: dict[str, ctypes.CDLL] = {}
_serials = itertools.count()


def load(program: Program, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    if program.digest not in _loaded:
        _loaded[program.digest] = _load_image(binary_for(program).image, mode)
    return _loaded[program.digest]


def _load_image(image: bytes, mode: int) -> ctypes.CDLL:
    """From memory, so that a read-only file system will do."""
    with open(os.memfd_create("cubejit"), "wb") as file:
        file.write(image)
        file.flush()
        try:
            return ctypes.CDLL(_unused_path(file.fileno()), mode)
        except OSError as error:
            raise CompileError(f"the binary does not load: {error}") from None


def _unused_path(descriptor: int) -> str:
    """dlopen knows a library by its path, and descriptors are reused: spell a serial number into the path."""
    serial = f"{next(_serials):b}".replace("1", "./").replace("0", "/")
    return f"/proc/self/fd/{serial}{descriptor}"
