"""Starts a Ray of our own, closed to other machines and users and silent, or joins a cluster."""

import logging
import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from cubefarm.cluster import ray_patches
from cubefarm.cluster.ray_forks import WorkerForks
from cubefarm.cluster.ray_patches import closed_ray as closed_ray
from cubefarm.errors import BadInput
from cubefarm.util.scratch import SOCKETS_FOLDER, scratch_folder

FOLDER_VARIABLE = "RAY_TMPDIR"  # tells actors of the private folder, which goes with an embedded Ray
_STORE_BYTES = 80 << 20  # about the least that Ray accepts
_ADDRESS_SPACE_BYTES = 1280 << 20  # the stacks and heaps of the threads that Ray adds to a process
_OPEN_FILES = 64
_OPEN_FILES_A_WORKER = 4


@contextmanager
def embedded_ray(cpus: int, gpus: int, meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Raises BadInput if Ray cannot start, or would not be closed.

    `meanwhile` uses the core that is idle while Ray's servers start. Its errors are ignored.
    """
    _require_limits(workers=gpus or cpus)
    ray_patches.close_environment()
    with scratch_folder(SOCKETS_FOLDER) as folder, WorkerForks(folder) as forks:
        os.environ[FOLDER_VARIABLE] = str(folder)
        ray = closed_ray()
        if ray.is_initialized():
            raise BadInput("this process has started or joined a Ray already: sweep on that one, with --address auto")
        with ray_patches.servers(forks) as servers, ThreadPoolExecutor(1) as idle_core:
            try:
                idle_core.submit(meanwhile)
                _start(ray, cpus, gpus, folder)
                servers.require_loopback()
                forks.wait_until_ready()
                yield
            finally:
                ray.shutdown()


def _start(ray: Any, cpus: int, gpus: int, folder: Path) -> None:
    with _ctrl_c_deferred():
        try:
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                object_store_memory=_STORE_BYTES,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=f"{folder}/ray",  # Ray opens this one to everyone
            )
        except BadInput:
            raise
        except Exception as error:  # Ray raises plain ones too
            raise BadInput(f"Ray {ray.__version__} cannot start: {error}") from None


def _require_limits(workers: int) -> None:
    """Short of these, Ray hangs or aborts inside C++, where neither Ctrl-C nor an exception reaches it."""
    needs = [
        (
            "-v",
            "KiB of address space",
            resource.RLIMIT_AS,
            1024,
            psutil.Process().memory_info().vms + _ADDRESS_SPACE_BYTES,
        ),
        ("-f", "KiB for a file", resource.RLIMIT_FSIZE, 1024, _STORE_BYTES + (1 << 20)),
        ("-n", "open files", resource.RLIMIT_NOFILE, 1, _OPEN_FILES + _OPEN_FILES_A_WORKER * workers),
    ]
    for option, what, kind, unit, needed in needs:
        allowed = resource.getrlimit(kind)[0]
        if allowed != resource.RLIM_INFINITY and allowed < needed:
            raise BadInput(
                f"Ray cannot start: it needs {needed // unit} {what}, and `ulimit {option}` allows {allowed // unit}"
            )


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A Ray that is half started crashes as it ends."""
    if threading.current_thread() is not threading.main_thread():  # Ctrl-C reaches no other
        yield
        return
    interrupted = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda number, frame: interrupted.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if interrupted.is_set():
            raise KeyboardInterrupt


@contextmanager
def cluster_ray(address: str) -> Iterator[None]:
    """Joins a running cluster, from one of its nodes."""
    os.environ.update(ray_patches.QUIET)
    if _has_token():  # older Rays send it only when told to
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    import ray

    try:
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise BadInput(
                f"cannot join the Ray cluster at {address}; run on its head, after ray up: {error}"
            ) from None
        yield
    finally:
        ray.shutdown()


def _has_token() -> bool:
    in_variable = "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ
    return in_variable or os.path.exists(os.path.expanduser("~/.ray/auth_token"))
