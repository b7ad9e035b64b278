"""Puts the allocators of allocators.cpp under NumPy."""

import ctypes
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from cubejit import Source, observing

_SET_HANDLER = 304  # PyDataMem_SetHandler, in the table of NumPy's C API
_HANDLER, _SEED_PLACEMENT, _ANY_DAMAGED, _POISONING_NANOSECONDS, _FREE_SPARES = range(5)
_HANDLER_NAME = b"mem_handler"

_source = Source("allocators.cpp", "ask", ["-O1", "-fno-exceptions"])


@contextmanager
def numpy_allocator(guarding: bool) -> Iterator[None]:
    set_handler, handler = _handler(guarding)
    previous = set_handler(handler)
    try:
        yield
    finally:
        set_handler(previous)


def load() -> None:
    """The first use on a machine compiles them."""
    _ask(_ANY_DAMAGED)


def place_as(seed: int) -> None:
    """The arrays made next lie, within their pages, as they did after the last call with this seed."""
    _ask(_SEED_PLACEMENT, seed * 0x9E3779B97F4A7C15 % 2**64)


def shuffle_heap() -> None:
    """For other libraries' arrays: forked processes would all have one layout, and so the same luck."""
    for _ in range(32):
        ctypes.CDLL(None).malloc(ctypes.c_size_t(int(2 ** random.SystemRandom().uniform(6, 21))))


def free_spares() -> None:
    """Gives back the memory that is kept for large guarded arrays."""
    if _handler.cache_info().currsize:  # else there is none, and the allocators may not even be compiled
        _ask(_FREE_SPARES)


def any_damaged() -> bool:
    return _ask(_ANY_DAMAGED) > 0


def poisoning_seconds() -> float:
    return _ask(_POISONING_NANOSECONDS) * 1e-9


def _ask(request: int, value: int = 0) -> int:
    with observing(None):  # it is no launch of the variant's
        return _source.launch(request, value)


@cache
def _handler(guarding: bool) -> tuple[Callable[[object], object], object]:
    pointer, name, anything = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
    open_capsule = ctypes.PYFUNCTYPE(pointer, anything, name)(("PyCapsule_GetPointer", ctypes.pythonapi))
    new_capsule = ctypes.PYFUNCTYPE(anything, pointer, name, pointer)(("PyCapsule_New", ctypes.pythonapi))
    api = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    table = ctypes.cast(open_capsule(api, None), ctypes.POINTER(pointer))
    set_handler = ctypes.PYFUNCTYPE(anything, anything)(table[_SET_HANDLER])
    return set_handler, new_capsule(_ask(_HANDLER, guarding), _HANDLER_NAME, None)
