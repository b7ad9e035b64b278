"""Keeps an actor on every device of every node, and hands them to the driver as they come."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cubefarm.backends import HOST, accelerators, backend_named
from cubefarm.backends.base import Backend
from cubefarm.backends.device import Device
from cubefarm.cluster.actors import BuildCacheActor, CompileNodeActor, DeviceActor
from cubefarm.cluster.bundle import Bundle
from cubefarm.cluster.node import NodeInfo, code_digest, odd_compilers, survey
from cubefarm.errors import BadInput
from cubefarm.worker.protocol import ORPHAN_SECONDS, WorkerLost, WorkerSink
from cubefarm.worker.settings import Settings

_POLL_SECONDS, _PING_SECONDS, _SILENT_SECONDS, _SURVEY_SECONDS = 1.0, 2.0, 15.0, 60.0
_DEVICES_ASKED_FOR = 64  # of a cluster that has none yet; its max_workers is the real limit
_FIRST_DEVICE_SECONDS = 900.0  # a cloud takes about ten minutes to start a node and install on it
_CLOSE_SECONDS = 5.0
_RAY_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus"}
_ATTEMPTS = 5  # in a row, to put a working actor on a device


class RemoteWorker:
    """A Worker whose jobs run in an actor, which it pings, so that a frozen one counts as lost."""

    def __init__(self, actor: Any, device: Device, name: str, fails_with: str, width: int) -> None:
        self._actor, self.device, self.name, self.fails_with, self.width = actor, device, name, fails_with, width
        self.lost = asyncio.Event()
        self.has_worked = False

    async def run(self, job: Any) -> Any:
        reply = asyncio.ensure_future(self._actor.run.remote(job))
        try:
            while not (await asyncio.wait([reply], timeout=_PING_SECONDS))[0]:
                await asyncio.wait_for(self._actor.ping.remote(), _SILENT_SECONDS)  # Ray waits longer, or for ever
            self.has_worked |= not reply.exception()
            return reply.result()
        except (RayError, TimeoutError) as error:
            self.lost.set()
            raise WorkerLost(_cause(error)) from None
        finally:
            reply.cancel()

    def retire(self) -> None:
        """Its actor stays, so that Ray gives its GPU to no other."""
        self._actor.close.remote()


@dataclass
class Fleet:
    """The actors of one kind and size of device. Each `supply` method is a WorkerSource."""

    backend: Backend
    threads: int
    settings: Settings
    bundle: Bundle | None = None  # None for the embedded Ray, whose one node has the files

    async def supply_local(self, sink: WorkerSink, local: NodeInfo) -> None:
        node, count = ray.get_runtime_context().get_node_id(), len(local.devices)
        async with asyncio.TaskGroup() as tasks:  # unlike `gather`, it waits for every actor to close when cancelled
            for _ in range(count):
                tasks.create_task(self._keep_device(sink, node, "", count, None))
        raise BadInput("no device here stays up")

    async def supply_cluster(self, sink: WorkerSink) -> None:
        build_cache = _remote(BuildCacheActor, ray.get_runtime_context().get_node_id()).remote()
        seen: set[str] = set()
        offers: dict[str, NodeInfo] = {}
        count_of: Counter[Device] = Counter()
        any_device = asyncio.Event()

        async def keep(device: Device, node: str, prefix: str, count: int) -> None:
            await self._keep_device(sink, node, prefix, count, build_cache)
            count_of[device] -= 1
            if not count_of[device]:
                sink.abandon(device)

        async with asyncio.TaskGroup() as tasks:
            while True:
                new = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in seen]
                seen.update(node["NodeID"] for node in new)
                found = await asyncio.gather(*(self._survey(node, sink.on_notice) for node in new))
                joining = [(node, offer) for node, offer in zip(new, found, strict=True) if offer]
                offers |= {_name(node): offer for node, offer in joining}
                odd = odd_compilers(offers)
                for node, offer in joining:
                    if _name(node) in odd:
                        sink.on_notice(odd[_name(node)])
                    for device in offer.devices:
                        sink.expect(device)
                        any_device.set()
                        count_of[device] += 1
                        prefix, count = f"{_name(node)} ", len(offer.devices)
                        tasks.create_task(keep(device, node["NodeID"], prefix, count))
                    if not self.backend.runs_on_cores and not offer.devices:
                        tasks.create_task(self._use_for_compiling(node["NodeID"], build_cache))
                if len(seen) == len(new) > 0 and not any_device.is_set():
                    tasks.create_task(self._ask_for_devices(any_device, sink.on_notice))
                await asyncio.sleep(_POLL_SECONDS)

    async def _ask_for_devices(self, any_device: asyncio.Event, notice: Callable[[str], None]) -> None:
        """Tasks that wait for a device make an autoscaler start workers and, unlike a request, end with the driver."""
        wanted = "a node with " + (
            f"{self.threads} or more CPUs" if self.backend.runs_on_cores else f"a {self.backend.kind} device"
        )
        notice(f"waiting for {wanted}, for up to {_FIRST_DEVICE_SECONDS / 60:.0f} minutes")
        placeholder = ray.remote(**self._share)(lambda: None)
        demand = [] if self._has_devices() else [placeholder.remote() for _ in range(_DEVICES_ASKED_FOR)]
        try:
            async with asyncio.timeout(_FIRST_DEVICE_SECONDS):
                while not self._has_devices():
                    await asyncio.sleep(_POLL_SECONDS / 4)
                for task in demand:
                    ray.cancel(task)
                await asyncio.wait_for(any_device.wait(), ORPHAN_SECONDS)  # the node may be left out
        except TimeoutError:
            raise BadInput(f"{wanted} did not join, or was left out: see --device and --threads") from None

    def _has_devices(self) -> bool:
        return any(self._count(node) for node in ray.nodes() if node["Alive"])

    def _count(self, node: dict) -> int:
        return int(node["Resources"].get(self.backend.ray_resource, 0) // self._amount)

    @property
    def _amount(self) -> int:
        return self.threads if self.backend.runs_on_cores else 1

    @property
    def _share(self) -> dict[str, Any]:
        """What a device takes of a node."""
        return {_RAY_OPTIONS[self.backend.ray_resource]: self._amount}

    async def devices(self, notice: Callable[[str], None]) -> dict[str, list[Device]]:
        offers = {_name(node): await self._survey(node, notice) for node in ray.nodes() if node["Alive"]}
        return {name: offer.devices for name, offer in offers.items() if offer}

    async def _survey(self, node: dict, notice: Callable[[str], None]) -> NodeInfo | None:
        count = self._count(node)
        # It may initialise CUDA, so its process must not go on to be an actor.
        task = _remote(survey, node["NodeID"], max_calls=1)
        try:
            offer = await asyncio.wait_for(task.remote(self.backend.kind, self.threads, count > 0), _SURVEY_SECONDS)
        except (RayError, TimeoutError) as error:
            notice(f"{_name(node)} is left out: {_cause(error)}")
            return None
        if offer.code != code_digest():
            notice(f"{_name(node)} is left out: its cubefarm differs from this one; ray up installs it again")
            return None
        return offer._replace(devices=offer.devices[:count])

    async def _keep_device(self, sink: WorkerSink, node: str, prefix: str, count: int, build_cache: Any) -> None:
        failures, cause = 0, "another process holds it"
        while failures < _ATTEMPTS:
            actor, opened = _remote(DeviceActor, node, **self._share).remote(), None
            try:
                opening = actor.open.remote(
                    self.backend.kind, self.threads, count, self.settings, self.bundle, build_cache
                )
                if opened := await opening:
                    device, name, width = opened
                    fails_with = node if self.backend.runs_on_cores else f"{node} {name}"
                    worker = RemoteWorker(actor, device, prefix + name, fails_with, width)
                    sink.join(worker)
                    await worker.lost.wait()
                    cause = "its actor keeps dying"
                    if worker.has_worked:
                        failures = -1
            except RayError as error:
                cause = _cause(error)
            except asyncio.CancelledError:  # the work is done, and devices of another size may follow
                if opened:
                    with suppress(RayError, TimeoutError):
                        await asyncio.wait_for(actor.close.remote(), _CLOSE_SECONDS)
                raise
            finally:
                ray.kill(actor)
            failures += 1
            await asyncio.sleep(0.2 * failures)
            if not any(other["Alive"] and other["NodeID"] == node for other in ray.nodes()):
                return
        sink.on_notice(f"a device of {prefix or 'this machine '}is retired: {cause}")

    async def _use_for_compiling(self, node: str, build_cache: Any) -> None:
        compile_node = _remote(CompileNodeActor, node).remote()
        try:
            await build_cache.add_compile_node.remote(
                compile_node, await compile_node.open.remote(self.settings, self.bundle)
            )
        except RayError:  # the workers compile for themselves
            return


def cluster_backend() -> Backend:
    """An accelerator that the cluster has, else its CPUs."""
    resources = ray.cluster_resources()
    return next((backend for backend in accelerators() if resources.get(backend.ray_resource)), backend_named(HOST))


def cluster_core_counts() -> list[int]:
    return sorted({int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]} - {0})


def _remote(code: Any, node: str, **options: Any) -> Any:
    placement = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(**{"num_cpus": 0, "scheduling_strategy": placement, **options})(code)


def _name(node: dict) -> str:
    address = node["NodeManagerAddress"]
    return f"node {node['NodeID'][:6]}" if address.startswith("127.") else address


def _cause(error: Exception) -> str:
    if isinstance(error, (RayActorError, TimeoutError)):
        return "it stopped answering" if isinstance(error, TimeoutError) else "its actor or its node died"
    return str(getattr(error, "cause", error)).strip().rpartition("\n")[2] or repr(error)
