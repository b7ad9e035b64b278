"""What users' code prints, from Python and from C."""

import ctypes
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


def stop_buffering_lines() -> None:
    """So that a crash loses none of Python's."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # users' code may have closed or replaced it
            stream.flush()
    _flush_c_streams(None)


@contextmanager
def output_into(file: BinaryIO) -> Iterator[None]:
    """Diverts this process's standard output."""
    flush_output()
    original = os.dup(1)
    os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        flush_output()
        os.dup2(original, 1)
        os.close(original)


_flush_c_streams = ctypes.CDLL(None).fflush
