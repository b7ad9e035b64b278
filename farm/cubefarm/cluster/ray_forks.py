"""Forks an embedded Ray's workers from one process, which imports Ray while the driver does.

A worker that starts afresh spends 0.7 s on imports, and only once Ray is up. So the raylet runs a small shell
script in each worker's place. The script sends its process id here, and a fork takes over its arguments and
environment. If this process is gone, the script runs the worker's own command.
"""

import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Self

import psutil

from cubefarm.errors import BadInput
from cubefarm.util.deferred import deferred_imports

_UNUSED_BY_RAY = ("requests", "yaml", "wcwidth", "filelock")  # when it is embedded; they take 40% of its import
_IMPORTED_LATE = ("ray._common.usage.usage_lib", "ray.dag")  # by Ray, as it starts
_PRELOADED = ("ray._private.workers.default_worker", "multiprocessing.forkserver", "cubefarm.cluster.actors")
_WORKER_SCRIPT = "default_worker.py"
_SCRIPT = 'echo $$ >/proc/{server}/fd/0 || exec "$@"; kill -STOP $$'


class WorkerForks:
    """The driver's handle on the process that forks. That process ends when the driver does."""

    def __init__(self, folder: Path) -> None:
        self._script, self._log = folder / "worker.sh", folder / "forks.log"
        program = f"import gc; gc.disable(); import {__name__} as forks; forks.serve()"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, str(folder)],  # the folder shows in `ps` whose it is
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,  # spares it Ctrl-C
            )
        self._script.write_text(_SCRIPT.format(server=self._process.pid))

    def command_for(self, own_command: str) -> str:
        """What the raylet is to run for a worker."""
        if _WORKER_SCRIPT not in own_command:
            return own_command
        return f"/bin/sh {self._script} {own_command}"

    def wait_until_ready(self) -> None:
        """What stops it would stop a worker too, and Ray would wait for that one for ever."""
        assert self._process.stdout
        if not self._process.stdout.readline():
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise BadInput(f"Ray's workers cannot start: {last_line or f'status {self._process.wait()}'}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._process:
            kill_with_descendants(self._process.pid)


def kill_with_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.Error):
                process.kill()


def import_ray(*more: str) -> None:
    """And these modules too, where they exist."""
    with deferred_imports(*_UNUSED_BY_RAY):
        importlib.import_module("ray")
        for module in (*_IMPORTED_LATE, *more):
            with suppress(ModuleNotFoundError):
                importlib.import_module(module)


def serve() -> None:
    sys.modules["pydantic"] = None  # type: ignore[assignment]  # each worker would import it, in 0.2 s, for nothing
    import_ray(*_PRELOADED)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended workers need no reaping
    print("ready", flush=True)
    for line in sys.stdin:
        if os.fork() == 0:
            _become_worker(psutil.Process(int(line)))
            return
    kill_with_descendants(os.getpid())


def _become_worker(script: psutil.Process) -> None:
    # The rest of the command is for setup_worker.py, which applies a runtime_env. We use none.
    words = dropwhile(lambda word: not word.endswith(_WORKER_SCRIPT), script.cmdline())
    sys.argv = [word for word in words if not word.startswith("--language=")]
    os.environ.update(script.environ())
    script.kill()
    os.setpgid(0, 0)  # the raylet kills a dead worker's whole group
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    runpy.run_path(sys.argv[0], run_name="__main__")
