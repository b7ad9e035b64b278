"""The inside of a child process: it runs requests and turns whatever happens into a reply."""

import errno
import faulthandler
import fcntl
import multiprocessing
import os
import resource
import signal
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, Protocol

from cubefarm.backends import HOST, backend_named
from cubefarm.calls.spec import Call
from cubefarm.compilers import COMPILERS, imported_compilers
from cubefarm.compilers.builds import Built, Recipe
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.project import find_set, search_in
from cubefarm.errors import BadInput
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure, failure_of
from cubefarm.measure.inputs import GeneratedInputs, InputSource
from cubefarm.measure.recorded_inputs import RecordedInputs
from cubefarm.measure.session import Done, Reply, Request, perform
from cubefarm.store.prebuilt import Prebuilt
from cubefarm.util.output import flush_output, stop_buffering_lines
from cubefarm.worker.deadline import Deadline
from cubefarm.worker.settings import Allocation, Settings


class Child:
    """What a child process keeps between messages."""

    def __init__(self, allocation: Allocation, deadline: Deadline) -> None:
        self.allocation, self.deadline = allocation, deadline
        self._bench: Bench | None = None
        self._diverted: set[str] = set()
        self._inputs_of = cache(self._new_inputs)

    def bench(self) -> Bench:
        """The first use makes this a timing process. Each compiler is diverted once user code has imported it."""
        if not self._bench:
            backend, cores = backend_named(self.allocation.kind), self.allocation.cores
            backend.start_timing_process(cores, self.allocation.machine_cores)
            device = backend.identify(0, len(cores))
            self._bench = Bench(backend, device, self._find, self.deadline, backend.kept_bytes)
            self.deadline.set_compiles_aside()
        for compiler in imported_compilers():
            if compiler.package not in self._diverted:
                compiler.divert(self._bench.builds)
                self._diverted.add(compiler.package)
        return self._bench

    def _find(self, call: Call) -> tuple[Declaration, InputSource]:
        op = find_set(call.op)
        self.bench()
        return op, self._inputs_of(op, bool(call.values))

    def _new_inputs(self, op: Declaration, is_recorded: bool) -> InputSource:
        source = RecordedInputs if is_recorded else GeneratedInputs
        return source(op, backend_named(self.allocation.kind))


class Message(Protocol):
    def handle(self, child: Child) -> Reply: ...


class Identify(NamedTuple):
    def handle(self, child: Child) -> Reply:
        return Done(child.bench().device)


class Measure(NamedTuple):
    request: Request
    built: dict[str, Built]  # by digest: what it asked for before

    def handle(self, child: Child) -> Reply:
        bench = child.bench()
        for digest, result in self.built.items():
            bench.builds.provide(digest, result)
        return perform(bench, self.request, caught=BaseException)


class Build(NamedTuple):
    recipe: Recipe

    def handle(self, child: Child) -> Reply:
        with child.deadline.running():
            return Done(self.recipe.build())


def serve(
    connection: Connection, log: Connection, deadline: Deadline, allocation: Allocation, settings: Settings
) -> None:
    _die_with_parent()
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    stop_buffering_lines()
    faulthandler.enable(2, all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.sched_setaffinity(0, allocation.cores)
    os.chdir(settings.folders[0])
    search_in(settings.folders)
    if settings.prebuilt:
        for compiler in COMPILERS:
            compiler.serve(Prebuilt(Path(settings.prebuilt)).get)
    child = Child(allocation, deadline)
    while True:
        message: Message = connection.recv()
        try:
            reply = message.handle(child)
        except BaseException as error:
            reply = failure_of(error, backend_named(HOST))
        flush_output()  # or it would count as the next variant's
        if isinstance(reply, Failure) and os.strerror(errno.ENOSPC) in reply.message:
            connection.send(BadInput(f"its disk is full: {reply.message}"))  # the machine's fault, so no outcome
        else:
            connection.send(reply)


def _die_with_parent() -> None:
    """The kernel kills this process's group, compilers included, when the parent's end of a pipe closes."""
    os.setpgid(0, 0)
    parent = multiprocessing.parent_process()
    assert parent
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
