"""A child's deadline, in memory shared with its station. Messages would disturb the timing."""

import builtins
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from multiprocessing.sharedctypes import RawArray
from typing import Any

SETUP_SECONDS = 600.0  # for imports, inputs and references
_DEADLINE, _LIMIT, _PHASE, _INDEX = range(4)


class Phase(IntEnum):
    SETUP = 0
    RUN = 1
    REHEARSAL = 2


class Watch:
    def __init__(self) -> None:
        self._cells = RawArray("d", [math.inf, math.inf, Phase.SETUP, 0])

    def begin(self, limit: float) -> None:
        """The station starts a request, in which one run may take `limit` seconds."""
        self._cells[:] = [time.monotonic() + SETUP_SECONDS, limit, Phase.SETUP, 0]

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._cells[_DEADLINE]

    @property
    def phase(self) -> Phase:
        return Phase(int(self._cells[_PHASE]))

    @property
    def index(self) -> int:
        """Which of the request's variants is running."""
        return int(self._cells[_INDEX])

    @index.setter
    def index(self, index: int) -> None:
        self._cells[_INDEX] = index

    @contextmanager
    def running(self, runs: int = 1, rehearsal: bool = False) -> Iterator[None]:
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

    def _enter(self, phase: Phase, seconds: float) -> None:
        self._cells[_DEADLINE], self._cells[_PHASE] = time.monotonic() + seconds, phase
