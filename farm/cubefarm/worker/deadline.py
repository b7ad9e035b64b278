"""A child's deadline, in memory shared with its worker. Messages would disturb the timing."""

import math
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Structure, c_bool, c_double, c_int
from multiprocessing.sharedctypes import RawValue

from cubefarm.compilers import COMPILERS
from cubefarm.measure.monitor import Monitor

SETUP_SECONDS = 600.0  # for all but runs: imports, inputs and comparisons
_LOOK_SECONDS = 0.1
_UNTIMED_FILES = ("<frozen importlib", *(part for compiler in COMPILERS for part in compiler.files))


class _Shared(Structure):
    _fields_ = (
        ("ends", c_double),  # by the monotonic clock
        ("limit", c_double),  # for a variant's run
        ("reference_limit", c_double),
        ("allowed", c_double),  # what `ends` was set from
        ("compiling", c_double),  # the seconds of this run that were set aside
        ("finalist", c_int),
        ("is_running", c_bool),
        ("in_reference", c_bool),
    )


class Deadline(Monitor):
    """The child says what it runs, and its worker kills it when that is overdue."""

    def __init__(self) -> None:
        self.shared = RawValue(_Shared, math.inf)

    def begin(self, limit: float, reference_limit: float) -> None:
        """The worker starts a request."""
        shared = self.shared
        shared.limit, shared.reference_limit = limit, reference_limit
        shared.compiling = shared.finalist = 0
        shared.is_running = shared.in_reference = False
        self._allow(SETUP_SECONDS)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.shared.ends

    @property
    def finalist(self) -> int:
        return self.shared.finalist

    @finalist.setter
    def finalist(self, index: int) -> None:
        self.shared.finalist = index

    @contextmanager
    def running(self, runs: int = 1, is_reference: bool = False) -> Iterator[None]:
        shared = self.shared
        outer = shared.is_running, shared.allowed
        self._allow(runs * (shared.reference_limit if is_reference else shared.limit))
        shared.compiling, shared.is_running, shared.in_reference = 0, True, is_reference
        try:
            yield
        finally:
            shared.is_running = outer[0]
            self._allow(outer[1])

    def set_compiles_aside(self) -> None:
        """From now on, the clock stops while this thread imports a module, or is inside a library's own compiler."""
        threading.Thread(
            target=self._look_at, args=[threading.get_ident()], name="cubefarm deadline", daemon=True
        ).start()

    def _look_at(self, thread: int) -> None:
        while True:
            start = time.monotonic()
            time.sleep(_LOOK_SECONDS)
            if self.shared.is_running and _is_untimed(thread):
                seconds = time.monotonic() - start
                self.shared.ends += seconds
                self.shared.compiling += seconds

    def _allow(self, seconds: float) -> None:
        self.shared.ends, self.shared.allowed = time.monotonic() + seconds, seconds


def _is_untimed(thread: int) -> bool:
    stack = traceback.walk_stack(sys._current_frames()[thread])
    return any(part in frame.f_code.co_filename for frame, _ in stack for part in _UNTIMED_FILES)
