"""The inside of a child process: it runs requests and turns whatever happens into a reply."""

import ctypes
import errno
import faulthandler
import fcntl
import multiprocessing
import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from cubefarm.backends.arrays.memory import synchronize
from cubefarm.backends.device import this_cpu, this_gpu
from cubefarm.compilers import triton as triton_builds
from cubefarm.compilers.builds import BuildNeeded, CompileTimeout, Recipe
from cubefarm.declare.project import explained, search_in
from cubefarm.errors import BadInput
from cubefarm.measure.bench import Bench
from cubefarm.measure.case import NothingToCheck
from cubefarm.measure.failure import Failure
from cubefarm.measure.jobs import NotSolved, Status
from cubefarm.measure.operands import Wrong
from cubefarm.worker.deadline import Deadline
from cubejit import CompileError, MissingToolchain, Unsupported
from cubejit.binaries import binary_for
from cubejit.program import Program

_MAX_MESSAGE = 8000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(
    connection: Connection,
    log: Connection,
    watch: Deadline,
    role: str,
    cores: tuple[int, ...],
    folders: tuple[str, ...],
) -> None:
    """`role` is "cpu" or "cuda" for a timing child, and "build" for one that compiles."""
    _die_with_parent()
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    faulthandler.enable(2, all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.sched_setaffinity(0, cores)
    os.chdir(folders[0])
    search_in(folders)
    target: Any = None
    while True:
        method, *args = connection.recv()
        try:
            target = target or (_Builder(watch) if role == "build" else _bench(role, len(cores), watch))
            reply = getattr(target, method)(*args)
        except (BuildNeeded, NotSolved) as error:
            reply = error
        except BaseException as error:
            disk_full = os.strerror(errno.ENOSPC) in str(error)  # the machine's fault, so no outcome
            reply = BadInput(f"its disk is full: {error}") if disk_full else _failure(error, role == "cuda")
        connection.send(reply)


class _Builder:
    def __init__(self, watch: Deadline) -> None:
        self._watch = watch

    def build(self, recipe: Recipe) -> Any:
        with self._watch.running(), self._watch.imports_aside():
            return binary_for(recipe) if isinstance(recipe, Program) else recipe()


def _bench(kind: str, threads: int, watch: Deadline) -> Bench:
    # By default, whether freed memory is faulted in again depends on what ran before, and can double a time.
    for setting, size in ((_M_TRIM_THRESHOLD, 128 << 20), (_M_MMAP_THRESHOLD, 32 << 20)):
        ctypes.CDLL(None).mallopt(setting, size)
    bench = Bench(this_gpu(0) if kind == "cuda" else this_cpu(threads), watch)
    bench.builds.take_over()
    watch.set_compiles_aside()
    if "triton" in sys.modules:
        triton_builds.take_over(bench.builds)
    return bench


def _failure(error: BaseException, on_gpu: bool) -> Failure:
    status, message, spoiled = Status.CRASHED, f"it raised {explained(error)}", False
    if isinstance(error, Wrong):
        status, message, spoiled = Status.WRONG, str(error), error.spoiled
    elif isinstance(error, NothingToCheck):
        status, message = Status.WRONG, str(error)
    elif isinstance(error, (Unsupported, MissingToolchain)) or triton_builds.exceeds_device(error):
        status, message = Status.UNSUPPORTED, str(error)
    elif isinstance(error, CompileError):
        status, message = Status.TIMED_OUT if isinstance(error, CompileTimeout) else Status.COMPILE_ERROR, str(error)
    spoiled |= isinstance(error, MemoryError) or "out of memory" in message.lower().replace("_", " ")  # maybe others'
    try:
        synchronize(on_gpu and "cupy" in sys.modules)
    except RuntimeError:  # the context is lost, and only a new process gets another
        spoiled = True
    failure = Failure(status, message.encode(errors="replace")[:_MAX_MESSAGE].decode(errors="ignore"), spoiled)
    failure.launches = isinstance(error, Wrong) and error.launches
    return failure


def _die_with_parent() -> None:
    """The kernel kills this process's group, compilers included, when the parent's end of a pipe closes."""
    os.setpgid(0, 0)
    parent = multiprocessing.parent_process()
    assert parent
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
