"""Locks among the processes of a machine. An abstract socket's name needs no file, and dies with its holder."""

import asyncio
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress

_POLL_SECONDS, _TURN_SECONDS, _PATIENCE_SECONDS = 0.01, 0.25, 10.0


def claim(names: Sequence[str]) -> ExitStack | None:
    """All of them or none, until the result is closed. Nothing listens on the sockets."""
    with suppress(OSError), ExitStack() as held:
        for name in names:
            held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0cubefarm {name}")
        return held.pop_all()
    return None


class DeviceLock:
    """A lock on a device, among this process's tasks and the workers of other sweeps."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._ours = names, asyncio.Lock()
        self._held: ExitStack | None = None
        self._turn_ends = 0.0
        self._patient = True  # a worker that is frozen, or whose variant hangs, is waited for only once

    async def __aenter__(self) -> None:
        await self._ours.acquire()
        try:
            self._held = (time.monotonic() < self._turn_ends and claim(self._names)) or await self._next_turn()
        except asyncio.CancelledError:
            self._ours.release()
            raise

    async def __aexit__(self, *_: object) -> None:
        if self._held:
            self._held.close()
        self._ours.release()

    async def _next_turn(self) -> ExitStack | None:
        """Whoever waits holds the place of the next, or a busy worker would never let go for long enough."""
        deadline = time.monotonic() + _PATIENCE_SECONDS * self._patient
        place = await _claim_by(deadline, [f"next on {name}" for name in self._names])
        with place or nullcontext():
            held = await _claim_by(deadline, self._names)
        self._patient, self._turn_ends = bool(place and held), time.monotonic() + _TURN_SECONDS
        return held


async def _claim_by(deadline: float, names: Sequence[str]) -> ExitStack | None:
    while not (held := claim(names)) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return held
