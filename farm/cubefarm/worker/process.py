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

from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import Status
from cubefarm.worker.deadline import SETUP_SECONDS, Deadline, Phase
from cubefarm.worker.settings import Settings

_TICK = 0.1
_LOG_BYTES = 1500
_context = multiprocessing.get_context("forkserver")


def start_forkserver(preload: tuple[str, ...]) -> None:
    _context.set_forkserver_preload([__name__, "cubefarm.worker.child_main", "cubejit.toolchains.gcc", *preload])


def _serve(*args: Any) -> None:
    from cubefarm.worker.child_main import serve

    serve(*args)


class Child:
    def __init__(self, role: str, cores: tuple[int, ...], settings: Settings, memory: int) -> None:
        self._arguments, self._memory = (role, cores, settings.folders), memory
        self._compile_limit = settings.compile_timeout
        self._process: Any = None
        self._watch = Deadline()

    async def ask(self, limit: float, *request: Any) -> Any:
        """The reply. Raises it if it is an exception, and Failure if there is none."""
        if not self._process:
            self._start()
        self._watch.begin(limit)
        os.ftruncate(self._log.fileno(), 0)
        try:
            self._connection.send(request)
            await self._reply_or_death(limit)
            if not self._connection.poll():
                raise EOFError
            reply = self._connection.recv()
        except (EOFError, OSError):
            reply = Failure(Status.CRASHED, self._last_words(), spoiled=True)
        except Failure as failure:
            reply = failure
        except asyncio.CancelledError:
            self.kill()
            raise
        if isinstance(reply, Failure):
            reply.phase, reply.index = self._watch.phase, self._watch.index
            if reply.spoiled:
                self.kill()
        if isinstance(reply, BaseException):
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
            process = _context.Process(target=_serve, args=(theirs, self._log, self._watch, *self._arguments))
            process.start()
        self._process = process

    async def _reply_or_death(self, limit: float) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        descriptors = self._connection.fileno(), self._process.sentinel
        for descriptor in descriptors:
            loop.add_reader(descriptor, ready.set)
        try:
            while not ready.is_set():
                tick = loop.call_later(_TICK, ready.set)
                await ready.wait()
                tick.cancel()
                if not self._connection.poll() and self._process.is_alive():
                    ready.clear()
                    self._enforce(limit)
        finally:
            for descriptor in descriptors:
                loop.remove_reader(descriptor)

    def _enforce(self, limit: float) -> None:
        if self._watch.overdue:
            seconds = SETUP_SECONDS if self._watch.phase is Phase.SETUP else limit
            raise Failure(Status.TIMED_OUT, f"it ran past {seconds:.3g} s", spoiled=True, costly=True)
        if self._watch.compiling_seconds > self._compile_limit:
            message = f"it compiled past {self._compile_limit:.3g} s (--compile-timeout)"
            raise Failure(Status.TIMED_OUT, message, spoiled=True, costly=True)
        if self._resident_bytes() + os.fstat(self._log.fileno()).st_size > self._memory:
            message = f"it took more than its {self._memory / 2**30:.1f} GiB of memory"
            raise Failure(Status.CRASHED, message, spoiled=True, costly=True)

    def _resident_bytes(self) -> int:
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            compilers = process.children(recursive=True) if self._arguments[0] == "build" else []
            return sum(member.memory_info().rss for member in (process, *compilers))
        return 0

    def _last_words(self) -> str:
        self._process.join(1)
        code, log = self._process.exitcode or 0, self._log.fileno()
        output = os.pread(log, 1 << 16, max(os.fstat(log).st_size - (1 << 16), 0)).decode(errors="replace")
        said, _, trace = output.partition("Fatal Python error")
        frames = [line.strip() for line in trace.splitlines() if line.startswith("  File") and "/cubejit/" not in line]
        ending = f"it died of {signal.Signals(-code).name}" if code < 0 else f"it ended its process with status {code}"
        return "\n".join(
            filter(None, [ending + "".join(f" ({frame})" for frame in frames[:1]), said[-_LOG_BYTES:].strip()])
        )
