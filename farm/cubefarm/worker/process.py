"""A child process seen from outside: it answers requests, or is killed and later replaced."""

import asyncio
import fcntl
import multiprocessing
import os
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from cubefarm.errors import BadInput
from cubefarm.measure.failure import Failure
from cubefarm.measure.session import Reply
from cubefarm.store.outcomes import Status
from cubefarm.worker.child_main import Message, serve
from cubefarm.worker.deadline import Deadline
from cubefarm.worker.settings import Allocation, Settings

_TICK = 0.1
_LOG_BYTES, _OUTPUT_BYTES, _LAST_WORDS_BYTES = 1500, 8000, 1 << 16
_context = multiprocessing.get_context("forkserver")


def start_forkserver(preload: tuple[str, ...]) -> None:
    _context.set_forkserver_preload([__name__, *preload])


class ChildProcess:
    """Starts its process at the first message, limits its time and memory, and reports how it died."""

    def __init__(self, allocation: Allocation, settings: Settings, counts_descendants: bool = False) -> None:
        """`counts_descendants` is for a child whose memory is mostly its compilers'."""
        self._allocation, self._settings, self._counts_descendants = allocation, settings, counts_descendants
        self._process: Any = None
        self._deadline = Deadline()

    async def ask(self, message: Message, limit: float, reference_limit: float = 0.0) -> Reply:
        """One run of a variant may take `limit` seconds. Raises BadInput if the machine is at fault."""
        if not self._process:
            self._start()
        self._deadline.begin(limit, reference_limit)
        os.ftruncate(self._log.fileno(), 0)
        try:
            self._connection.send(message)
            reply = await self._overstep() or self._receive()
        except (EOFError, OSError):
            reply = Failure(Status.CRASHED, self._last_words(), needs_restart=True)
        except asyncio.CancelledError:
            self.kill()
            raise
        if isinstance(reply, Failure):
            reply.finalist, reply.in_reference = self._deadline.finalist, self._deadline.shared.in_reference
            if reply.status is not Status.UNSUPPORTED:
                reply.output = self._output(_OUTPUT_BYTES).strip()
            if reply.needs_restart:
                self.kill()
        return reply

    def _receive(self) -> Reply:
        if not self._connection.poll():
            raise EOFError
        if isinstance(reply := self._connection.recv(), BadInput):
            raise reply
        return reply

    def kill(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join(5)
            self._connection.close()
            self._log.close()

    def _start(self) -> None:
        self._connection, theirs = _context.Pipe()
        self._log = Connection(os.memfd_create("output"))  # a Connection, since that can be sent to a child
        fcntl.fcntl(self._log.fileno(), fcntl.F_SETFL, os.O_APPEND)
        with theirs:
            arguments = theirs, self._log, self._deadline, self._allocation, self._settings
            process = _context.Process(target=serve, args=arguments)
            process.start()
        self._process = process

    async def _overstep(self) -> Failure | None:
        """Waits until the child replies, dies or passes a limit."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        descriptors = self._connection.fileno(), self._process.sentinel
        for descriptor in descriptors:
            loop.add_reader(descriptor, ready.set)
        try:
            while True:
                tick = loop.call_later(_TICK, ready.set)
                await ready.wait()
                tick.cancel()
                if self._connection.poll() or not self._process.is_alive():
                    return None
                if passed := self._passed_limit():
                    return Failure(*passed, needs_restart=True, is_certain=True)
                ready.clear()
        finally:
            for descriptor in descriptors:
                loop.remove_reader(descriptor)

    def _passed_limit(self) -> tuple[Status, str] | None:
        shared, memory = self._deadline.shared, self._allocation.memory
        if self._deadline.is_overdue:
            return Status.TIMED_OUT, f"it ran past {shared.allowed:.3g} s"
        if shared.compiling > self._settings.compile_timeout:
            return Status.TIMED_OUT, f"it compiled past {self._settings.compile_timeout:.3g} s (--compile-timeout)"
        if self._resident_bytes() + os.fstat(self._log.fileno()).st_size > memory:
            return Status.CRASHED, f"it took more than its {memory / 2**30:.1f} GiB of memory"
        return None

    def _resident_bytes(self) -> int:
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            compilers = process.children(recursive=True) if self._counts_descendants else []
            return sum(member.memory_info().rss for member in (process, *compilers))
        return 0

    def _output(self, most_bytes: int) -> str:
        """The end of what it has printed since the last message."""
        log = self._log.fileno()
        return os.pread(log, most_bytes, max(os.fstat(log).st_size - most_bytes, 0)).decode(errors="replace")

    def _last_words(self) -> str:
        self._process.join(1)
        code = self._process.exitcode or 0
        said, _, trace = self._output(_LAST_WORDS_BYTES).partition("Fatal Python error")
        frames = [line.strip() for line in trace.splitlines() if line.startswith("  File") and "/cubejit/" not in line]
        ending = f"it died of {signal.Signals(-code).name}" if code < 0 else f"it ended its process with status {code}"
        return "\n".join(
            filter(None, [ending + "".join(f" ({frame})" for frame in frames[:1]), said[-_LOG_BYTES:].strip()])
        )
