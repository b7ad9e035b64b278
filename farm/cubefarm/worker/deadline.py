"""A child's deadline, in memory shared with its station. Messages would disturb the timing."""

import builtins
import math
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from multiprocessing.sharedctypes import RawArray
from typing import Any

SETUP_SECONDS = 600.0  # for imports, inputs and references
_DEADLINE, _LIMIT, _PHASE, _INDEX, _COMPILING = range(5)
_LOOK_SECONDS = 0.1
# The files of compilers that work inside a variant's first call. None of them is on the stack while its kernels run.
_COMPILERS = (
    "/cupy/cuda/compiler.py",
    "/numba/core/compiler",
    "/torch/_dynamo/convert_frame.py",
    "/torch/_inductor/compile_fx.py",
    "/torch/utils/cpp_extension.py",
    "/triton/compiler/",
    "/triton/runtime/build.py",
)


class Phase(IntEnum):
    SETUP = 0
    RUN = 1
    REHEARSAL = 2


class Deadline:
    def __init__(self) -> None:
        self._cells = RawArray("d", [math.inf, math.inf, Phase.SETUP, 0, 0])

    def begin(self, limit: float) -> None:
        """The station starts a request, in which one run may take `limit` seconds."""
        self._cells[:] = [time.monotonic() + SETUP_SECONDS, limit, Phase.SETUP, 0, 0]

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._cells[_DEADLINE]

    @property
    def phase(self) -> Phase:
        return Phase(int(self._cells[_PHASE]))

    @property
    def compiling_seconds(self) -> float:
        """Of the present run."""
        return self._cells[_COMPILING]

    @property
    def index(self) -> int:
        """Which of the request's variants is running."""
        return int(self._cells[_INDEX])

    @index.setter
    def index(self, index: int) -> None:
        self._cells[_INDEX] = index

    @contextmanager
    def running(self, runs: int = 1, rehearsal: bool = False) -> Iterator[None]:
        self._cells[_COMPILING] = 0
        self._enter(Phase.REHEARSAL if rehearsal else Phase.RUN, runs * self._cells[_LIMIT])
        try:
            yield
        finally:
            self._enter(Phase.SETUP, SETUP_SECONDS)

    @contextmanager
    def imports_aside(self) -> Iterator[None]:
        """Stops the clock while a module is imported for the first time."""
        real_import = builtins.__import__

        def untimed_import(name: str, *args: Any, **kwargs: Any) -> Any:
            if name in sys.modules:
                return real_import(name, *args, **kwargs)
            phase, left = self.phase, self._cells[_DEADLINE] - time.monotonic()
            self._enter(Phase.SETUP, SETUP_SECONDS)
            try:
                return real_import(name, *args, **kwargs)
            finally:
                self._enter(phase, left)

        builtins.__import__ = untimed_import
        try:
            yield
        finally:
            builtins.__import__ = real_import

    def set_compiles_aside(self) -> None:
        """From now on, the clock stops while this thread is inside another library's compiler."""
        threading.Thread(target=self._look_at, args=[threading.get_ident()], daemon=True).start()

    def _look_at(self, thread: int) -> None:
        while True:
            start = time.monotonic()
            time.sleep(_LOOK_SECONDS)
            if self.phase is not Phase.SETUP and _is_compiling(thread):
                seconds = time.monotonic() - start
                self._cells[_DEADLINE] += seconds
                self._cells[_COMPILING] += seconds

    def _enter(self, phase: Phase, seconds: float) -> None:
        self._cells[_DEADLINE], self._cells[_PHASE] = time.monotonic() + seconds, phase


def _is_compiling(thread: int) -> bool:
    stack = traceback.walk_stack(sys._current_frames()[thread])
    return any(part in frame.f_code.co_filename for frame, _ in stack for part in _COMPILERS)
