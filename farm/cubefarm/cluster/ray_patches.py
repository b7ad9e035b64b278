"""What we change in an embedded Ray. Its private functions are named here alone.

A patch either keeps Ray closed and silent, and then Ray does not start without it, or only saves time, and then
it is left out where Ray lacks the name that it needs.
"""

import ipaddress
import os
import pkgutil
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil

from cubefarm.cluster.ray_forks import WorkerForks, import_ray, kill_with_descendants
from cubefarm.errors import BadInput

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else `uv run` makes Ray upload the current folder
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # else older Rays warn, and hide the GPUs from a node's survey
}
_CLOSED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, the switch to loopback
    "RAY_AUTH_MODE": "token",
    "RAY_memory_monitor_refresh_ms": "0",  # our workers watch memory, and kill only the variant at fault
    "RAY_worker_niceness": "0",  # at Ray's 15, any busy process would all but stop a device
    "RAY_raylet_client_connect_timeout_milliseconds": "10",  # on a busy machine, a start often needs one retry of 1 s
    "RAY_raylet_client_num_connect_attempts": "1000",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # ray.init would wait for these workers inside C++, and for ever if they die.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# The raylet's two agents serve nothing that we use. They listen on ports of their own, double Ray's start, and
# outlive a killed driver by a minute. `cat` waits on the raylet's pipe in their place.
_NO_AGENTS = dict.fromkeys(("--dashboard_agent_command", "--runtime_env_agent_command"), "sh -c 'exec cat'")
# Given a port, the raylet does not wait for an agent to report one. `undefok` lets it lack some of these flags.
_PORT_FLAGS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
_AGENT_PORTS = {f"--{flag}": "1" for flag in _PORT_FLAGS} | {"--undefok": ",".join(_PORT_FLAGS)}
_WORKER_COMMAND = "--python_worker_command"
_OLDEST, _NEWEST_TESTED = (2, 52), (2, 61)
_POLL_SECONDS, _GRACE_SECONDS, _START_SECONDS = 0.003, 0.1, 30.0


@cache
def close_environment() -> None:
    """Inherited settings describe another Ray, such as the cluster that `ray job submit` ran us on."""
    for name in list(os.environ):
        if name.startswith("RAY_"):
            del os.environ[name]
    os.environ.update(QUIET | _CLOSED, RAY_AUTH_TOKEN=secrets.token_hex(32))


@cache
def closed_ray() -> Any:
    """The ray module, set so that whatever it starts is closed. Raises BadInput if this Ray cannot be."""
    close_environment()
    was_imported = "ray" in sys.modules
    import_ray()
    if was_imported:  # as by a user's module; it has read the old environment
        _required("_raylet:Config.initialize", "to read its settings again")("")
        _required("_raylet:AuthenticationTokenLoader", "to take a new token").instance().reset_cache()
    _required("_raylet:AuthenticationTokenLoader", "to ask for a token")
    _require_patch("_private.ray_constants:ENABLE_RAY_CLUSTER", False, "to listen on loopback only")
    _require_patch("_private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, "to leave the current folder alone")
    _require_patch("_private.node:Node.start_api_server", _nothing, "to query no cloud's metadata address")
    _require_patch("_private.accelerators.tpu:_get_tpu_metadata", _nothing, "to ask no cloud about TPUs")
    _require_patch("_private.services:ConsolePopen", _Server, "to start without its agents")

    _try_patch("_private.node:Node.start_monitor", lambda original: _nothing)
    _try_patch("_private.node:Node.start_log_monitor", lambda original: _nothing)
    _try_patch("util.serialization_addons:apply", lambda original: _nothing)  # it imports pydantic, in 0.2 s
    _try_patch("_private.node:Node.start_ray_processes", _awaiting_raylet)
    _try_patch("_private.node:time", lambda module: SimpleNamespace(**vars(module) | {"sleep": _sleep_unless_brief}))
    _try_patch("_private.function_manager:dis", lambda module: SimpleNamespace(dis=_nothing))  # it hashes our actors
    return sys.modules["ray"]


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _version() -> tuple[int, ...]:
    return tuple(int(part) for part in sys.modules["ray"].__version__.split(".")[:2])


def _refusal(purpose: str, cause: str) -> BadInput:
    return BadInput(
        f"Ray {sys.modules['ray'].__version__} is not used, since it cannot be made {purpose}: {cause}. "
        "Install a Ray from {}.{} to {}.{}, or pass the --address of a cluster".format(*_OLDEST, *_NEWEST_TESTED)
    )


def _required(name: str, purpose: str) -> Any:
    try:
        return pkgutil.resolve_name(f"ray.{name}")
    except (ImportError, AttributeError):
        raise _refusal(purpose, f"it has no ray.{name.replace(':', '.')}") from None


def _require_patch(name: str, replacement: Any, purpose: str) -> None:
    _required(name, purpose)
    _replace(name, replacement)


def _try_patch(name: str, make_replacement: Callable[[Any], Any]) -> None:
    with suppress(ImportError, AttributeError):
        _replace(name, make_replacement(pkgutil.resolve_name(f"ray.{name}")))


def _replace(name: str, replacement: Any) -> None:
    owner, _, attribute = name.replace(":", ".").rpartition(".")
    setattr(pkgutil.resolve_name(f"ray.{owner}"), attribute, replacement)


def _awaiting_raylet(start: Callable[[Any], None]) -> Callable[[Any], None]:
    """Ray waits a whole second for a server that is a little late, and half a minute for one that has died."""

    def start_and_wait(node: Any) -> None:
        start(node)
        with suppress(AttributeError):
            Servers.started[-1].wait_until(node.get_gcs_client().get_all_node_info)

    return start_and_wait


def _sleep_unless_brief(seconds: float) -> None:
    """Ray sleeps 0.1 s for its raylet to register, which `_awaiting_raylet` has already waited for."""
    time.sleep(seconds if seconds > _GRACE_SECONDS else _POLL_SECONDS)


class _Server(subprocess.Popen):
    """A process that Ray starts: the GCS, which is its directory, or the raylet, which starts its workers."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self.name = Path(command[0]).name
        self._flags = dict(word.split("=", 1) for word in command if "=" in word)
        if self.name == "raylet":
            command = [*command, *(f"{flag}={value}" for flag, value in self._raylet_overrides().items())]
        super().__init__(command, **options, process_group=0)  # a group of its own spares it Ctrl-C
        Servers.started.append(self)
        if self.name == "gcs_server":
            self.wait_until(lambda: _listening_addresses(self.pid))

    def _raylet_overrides(self) -> dict[str, str]:
        if missing := _NO_AGENTS.keys() - self._flags.keys():
            raise _refusal("to start without its agents", f"its raylet takes no {min(missing)}")
        overrides = _NO_AGENTS | _AGENT_PORTS
        # Older Rays read a worker's environment at import, which is too early for a fork. Newer ones may.
        if Servers.forks and _WORKER_COMMAND in self._flags and _version() == _NEWEST_TESTED:
            overrides[_WORKER_COMMAND] = Servers.forks.command_for(self._flags[_WORKER_COMMAND])
        return overrides

    def wait_until(self, is_up: Callable[[], Any]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_up():
            if self.poll() is not None:
                ending = signal.strsignal(-self.returncode) if self.returncode < 0 else f"status {self.returncode}"
                raise RuntimeError(f"its {self.name} ended ({ending}). {self._first_error()}".strip())
            if time.monotonic() > deadline:
                raise RuntimeError(f"its {self.name} gave no answer in {_START_SECONDS:.0f} s")
            time.sleep(_POLL_SECONDS)

    def _first_error(self) -> str:
        """Its logs go with the sweep's folder, so the message quotes them."""
        with suppress(KeyError, OSError):
            return Path(self._flags["--stderr_filepath"]).read_text(errors="replace").strip().partition("\n")[0]
        return ""

    def terminate(self) -> None:
        """A gentle end takes up to a second, has nothing to save, and leaves a frozen actor behind."""
        if self.poll() is None:
            kill_with_descendants(self.pid)


class Servers:
    """The processes that this process's Ray has started."""

    started: list[_Server] = []  # noqa: RUF012
    forks: WorkerForks | None = None

    @classmethod
    def require_loopback(cls) -> None:
        """Checks what the patches were for, since a later Ray may keep a name and no longer use it."""
        if not any(server.name == "raylet" for server in cls.started):
            raise _refusal("to start without its agents", "it starts its raylet in another way")
        for pid in (server.pid for server in cls.started):
            for address in _listening_addresses(pid):
                if not ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback:
                    raise _refusal("to listen on loopback only", f"it listened on {address}")


@contextmanager
def servers(forks: WorkerForks) -> Iterator[type[Servers]]:
    """Within it, a raylet takes its workers from `forks`. No server outlives it, even if Ray was half started."""
    Servers.started, Servers.forks = [], forks
    try:
        yield Servers
    finally:
        for server in Servers.started:
            server.terminate()
            server.wait()
        Servers.forks = None


def _listening_addresses(pid: int) -> list[str]:
    with suppress(psutil.NoSuchProcess):
        return [socket.laddr.ip for socket in psutil.Process(pid).net_connections("tcp") if socket.status == "LISTEN"]
    return []
