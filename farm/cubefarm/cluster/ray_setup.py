"""A Ray of our own, closed to other machines and users, and silent. Every private name of Ray that we use is here."""

import logging
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain
from types import SimpleNamespace
from typing import Any

import psutil

from cubefarm.errors import BadInput
from cubefarm.util.scratch import SOCKETS_FOLDER, scratch_folder

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else `uv run` makes Ray upload the current folder
}
_CLOSED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, the switch to loopback; read when Ray is imported
    "RAY_AUTH_MODE": "token",
    "RAY_memory_monitor_refresh_ms": "0",  # stations watch memory, and kill only the variant at fault
    "RAY_worker_niceness": "0",  # at Ray's 15, any busy process would all but stop a device
    "RAY_raylet_client_connect_timeout_milliseconds": "10",  # on a busy machine, a start often needs one retry of 1 s
    "RAY_raylet_client_num_connect_attempts": "1000",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}
_POLL_MS, _RAYLET_SECONDS = 3, 5.0
# No setting stops the API server, and it queries the metadata addresses of three clouds.
_UNWANTED = ("start_api_server", "start_monitor", "start_log_monitor")
# The raylet's two agents serve nothing that we use. They would double Ray's start, and outlive a killed driver by a
# minute. `cat` waits on the raylet's pipe in their place, and with a port given, the raylet does not wait for theirs.
_NO_AGENTS = {
    "--dashboard_agent_command": "sh -c 'exec cat'",
    "--runtime_env_agent_command": "sh -c 'exec cat'",
    "--metrics-agent-port": "1",
    "--metrics_export_port": "1",
    "--dashboard_agent_listen_port": "1",
    "--runtime_env_agent_port": "1",
}


@cache
def closed_ray() -> Any:
    """The ray module, set so that whatever it starts is closed. It must not have been imported yet."""
    os.environ.update(_QUIET | _CLOSED, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray
    from ray._private import accelerators, node, services

    for name in _UNWANTED:
        getattr(node.Node, name)  # fails if Ray has renamed it
        setattr(node.Node, name, lambda *args, **kwargs: None)
    accelerators.tpu._get_tpu_metadata = lambda key: None  # on a machine with TPUs, it asks GCP
    services.ConsolePopen = partial(subprocess.Popen, process_group=0)  # type: ignore[misc, assignment]  # spare them Ctrl-C
    _hurry(node)
    start_process = services.start_ray_process

    def start_without_agents(command: list[str], kind: str, **options: Any) -> Any:
        overrides = [f"{flag}={value}" for flag, value in _NO_AGENTS.items()] if kind == "raylet" else []
        return start_process([*command, *overrides], kind, **options)

    services.start_ray_process = start_without_agents  # type: ignore[assignment]
    kill_own = node.Node.kill_all_processes

    def kill_at_once(self: Any, *_: Any, **__: Any) -> None:
        """A gentle end takes a second, has nothing to save, and leaves a frozen actor behind."""
        descendants = []
        for started in chain.from_iterable(self.all_processes.values()):
            with suppress(psutil.Error):
                descendants += psutil.Process(started.process.pid).children(recursive=True)
        kill_own(self, check_alive=False, allow_graceful=False)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()

    node.Node.kill_all_processes = kill_at_once  # type: ignore[method-assign]
    return ray


def _hurry(node: Any) -> None:
    """Ray waits 0.1 s for each of its two servers, which take a tenth of that, and a whole second if one is late."""
    start_raylet = node.Node.start_ray_processes

    def start_and_await_raylet(self: Any) -> None:
        start_raylet(self)
        deadline = time.monotonic() + _RAYLET_SECONDS
        while not self.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(_POLL_MS / 1000)

    node.Node.start_ray_processes = start_and_await_raylet
    node.time = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: time.sleep(seconds * (seconds != 0.1))})
    node.wait_for_persisted_port = partial(node.wait_for_persisted_port, poll_interval_ms=_POLL_MS)


@contextmanager
def embedded_ray(cpus: int, gpus: int) -> Iterator[None]:
    ray = closed_ray()
    with scratch_folder(SOCKETS_FOLDER) as folder:
        try:
            _init_whole(
                ray,
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                object_store_memory=80 << 20,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=f"{folder}/ray",  # Ray opens this one to everyone
            )
            yield
        finally:
            ray.shutdown()


def _init_whole(ray: Any, **options: Any) -> None:
    """Ctrl-C waits for it: a Ray that is half started crashes as it ends."""
    interrupted: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: interrupted.append(number))
    try:
        ray.init(**options)
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted:
        raise KeyboardInterrupt


@contextmanager
def cluster_ray(address: str) -> Iterator[None]:
    """Joins a running cluster, from one of its nodes."""
    os.environ.update(_QUIET)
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
