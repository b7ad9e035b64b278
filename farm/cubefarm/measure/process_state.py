"""What a variant could change for its whole process: the floating-point mode, random generators and the like."""

import ctypes
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cubefarm.backends.arrays import imported_libraries
from cubefarm.backends.arrays.base import Setting

_ENVIRONMENT_BYTES = 64  # more than any fenv_t
# The bits of an fenv_t that are modes. The others are flags, which any arithmetic raises.
_MODE_BITS = {
    "x86_64": 0xFFFF | 0xFFC0 << 224,  # the x87 control word, and MXCSR
    "aarch64": 0xFFFFFFFF,  # FPCR
}.get(platform.machine(), 0)


@contextmanager
def state_kept() -> Iterator[set[str]]:
    """Undoes the block's changes. Afterwards, the set that it yields names what had changed."""
    before = [(setting, setting.get()) for setting in _settings()]
    changed: set[str] = set()
    try:
        yield changed
    finally:
        for setting, value in before:
            if setting.get() != value:
                setting.set(value)
                changed.add(setting.name)


def _settings() -> list[Setting]:
    return [
        Setting("the floating-point mode", _float_mode, _set_float_mode),
        Setting("Python's random generator", random.getstate, random.setstate),
        *(setting for library in imported_libraries() for setting in library.settings()),
    ]


@cache
def _libm() -> ctypes.CDLL:
    return ctypes.CDLL("libm.so.6")


def _float_environment() -> int:
    environment = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    _libm().fegetenv(environment)
    return int.from_bytes(environment.raw, "little")


def _float_mode() -> int:
    return _float_environment() & _MODE_BITS


def _set_float_mode(mode: int) -> None:
    _libm().fesetenv((_float_environment() & ~_MODE_BITS | mode).to_bytes(_ENVIRONMENT_BYTES, "little"))
