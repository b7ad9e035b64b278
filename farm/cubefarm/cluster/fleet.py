"""Keeps an actor on every device of every node, and hands them to the driver as they come."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cubefarm.backends.device import Device
from cubefarm.cluster import node as site
from cubefarm.cluster.actors import BuildCacheActor, CompileNodeActor, DeviceActor
from cubefarm.cluster.bundle import Bundle
from cubefarm.errors import BadInput
from cubefarm.worker.protocol import ORPHAN_SECONDS, WorkerLost, WorkerSink
from cubefarm.worker.settings import Settings

_POLL_SECONDS, _PING_SECONDS, _SILENT_SECONDS, _SURVEY_SECONDS = 1.0, 2.0, 15.0, 60.0
_SEATS_ASKED_FOR = 64  # of a cluster that has none yet; its max_workers is the real limit
_FIRST_DEVICE_SECONDS = 900.0  # a cloud takes about ten minutes to start a node and install on it
_ATTEMPTS = 5  # in a row, to put a working actor in a seat


class RemoteWorker:
    def __init__(self, actor: Any, device: Device, name: str, unit: str, width: int) -> None:
        self._actor, self.device, self.name, self.unit, self.width = actor, device, name, unit, width
        self.lost = asyncio.Event()
        self.has_worked = False

    async def run(self, job: Any) -> Any:
        report = asyncio.ensure_future(self._actor.run.remote(job))
        try:
            while not (await asyncio.wait([report], timeout=_PING_SECONDS))[0]:
                await asyncio.wait_for(self._actor.ping.remote(), _SILENT_SECONDS)  # Ray waits longer, or for ever
            self.has_worked |= not report.exception()
            return report.result()
        except (RayError, TimeoutError) as error:
            self.lost.set()
            raise WorkerLost(_cause(error)) from None
        finally:
            report.cancel()

    def retire(self) -> None:
        """Its actor stays, so that Ray gives its GPU to no other."""
        self._actor.close.remote()


@dataclass
class Fleet:
    kind: str
    threads: int
    settings: Settings
    bundle: Bundle | None = None  # None for the embedded Ray, whose one node has the files

    async def supply_local(self, driver: WorkerSink, local: site.NodeInfo) -> None:
        node, seats = ray.get_runtime_context().get_node_id(), len(local.devices)
        await asyncio.gather(*(self._keep_seat(driver, node, "", seats, None) for _ in range(seats)))
        raise BadInput("no device here stays up")

    async def supply_cluster(self, driver: WorkerSink) -> None:
        depot = _remote(BuildCacheActor, ray.get_runtime_context().get_node_id()).remote()
        seen: set[str] = set()
        sites: dict[str, site.NodeInfo] = {}
        seats_of: Counter[Device] = Counter()
        any_device = asyncio.Event()

        async def keep(device: Device, node: str, prefix: str, seats: int) -> None:
            await self._keep_seat(driver, node, prefix, seats, depot)
            seats_of[device] -= 1
            if not seats_of[device]:
                driver.abandon(device)

        async with asyncio.TaskGroup() as tasks:
            while True:
                new = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in seen]
                seen.update(node["NodeID"] for node in new)
                found = await asyncio.gather(*(self._survey(node, driver.on_notice) for node in new))
                joining = [(node, offer) for node, offer in zip(new, found, strict=True) if offer]
                sites |= {_name(node): offer for node, offer in joining}
                odd = site.odd_compilers(sites)
                for node, offer in joining:
                    if _name(node) in odd:
                        driver.on_notice(odd[_name(node)])
                    for device in offer.devices:
                        driver.expect(device)
                        any_device.set()
                        seats_of[device] += 1
                        prefix, seats = f"{_name(node)} ", len(offer.devices)
                        tasks.create_task(keep(device, node["NodeID"], prefix, seats))
                    if self.kind == "cuda" and not offer.devices:
                        tasks.create_task(self._lend(node["NodeID"], depot))
                if len(seen) == len(new) > 0 and not any_device.is_set():
                    tasks.create_task(self._ask_for_devices(any_device, driver.on_notice))
                await asyncio.sleep(_POLL_SECONDS)

    async def _ask_for_devices(self, any_device: asyncio.Event, notice: Callable[[str], None]) -> None:
        """Tasks that wait for a seat make an autoscaler start workers and, unlike a request, end with the driver."""
        wanted = "a node with " + ("a cuda device" if self.kind == "cuda" else f"{self.threads} or more CPUs")
        notice(f"waiting for {wanted}, for up to {_FIRST_DEVICE_SECONDS / 60:.0f} minutes")
        seat = ray.remote(**self._share)(lambda: None)
        demand = [] if self._seats_up() else [seat.remote() for _ in range(_SEATS_ASKED_FOR)]
        try:
            async with asyncio.timeout(_FIRST_DEVICE_SECONDS):
                while not self._seats_up():
                    await asyncio.sleep(_POLL_SECONDS / 4)
                for task in demand:
                    ray.cancel(task)
                await asyncio.wait_for(any_device.wait(), ORPHAN_SECONDS)  # the node may be left out
        except TimeoutError:
            raise BadInput(f"{wanted} did not join, or was left out: see --device and --threads") from None

    def _seats_up(self) -> bool:
        return any(self._seats(node) for node in ray.nodes() if node["Alive"])

    def _seats(self, node: dict) -> int:
        resources = node["Resources"]
        return int(resources.get("GPU", 0) if self.kind == "cuda" else resources.get("CPU", 0) // self.threads)

    @property
    def _share(self) -> dict[str, Any]:
        """What a seat takes of a node."""
        return {"num_gpus": 1} if self.kind == "cuda" else {"num_cpus": self.threads}

    async def devices(self, notice: Callable[[str], None]) -> dict[str, list[Device]]:
        offers = {_name(node): await self._survey(node, notice) for node in ray.nodes() if node["Alive"]}
        return {name: offer.devices for name, offer in offers.items() if offer}

    async def _survey(self, node: dict, notice: Callable[[str], None]) -> site.NodeInfo | None:
        count = self._seats(node)
        # It may initialise CUDA, so its process must not go on to be an actor.
        task = _remote(site.survey, node["NodeID"], max_calls=1)
        try:
            offer = await asyncio.wait_for(task.remote(self.kind, self.threads, count > 0), _SURVEY_SECONDS)
        except (RayError, TimeoutError) as error:
            notice(f"{_name(node)} is left out: {_cause(error)}")
            return None
        if offer.code != site.code_digest():
            notice(f"{_name(node)} is left out: its cubefarm differs from this one; ray up installs it again")
            return None
        return offer._replace(devices=offer.devices[:count])

    async def _keep_seat(self, driver: WorkerSink, node: str, prefix: str, seats: int, depot: Any) -> None:
        failures, cause = 0, "another process holds it"
        while failures < _ATTEMPTS:
            actor = _remote(DeviceActor, node, **self._share).remote()
            try:
                if opened := await actor.open.remote(self.kind, self.threads, seats, self.settings, self.bundle, depot):
                    device, name, width = opened
                    worker = RemoteWorker(actor, device, prefix + name, node + name * (self.kind == "cuda"), width)
                    driver.join(worker)
                    await worker.lost.wait()
                    failures, cause = -1 if worker.has_worked else failures, "its actor keeps dying"
            except RayError as error:
                cause = _cause(error)
            ray.kill(actor)
            failures += 1
            await asyncio.sleep(0.2 * failures)
            if not any(other["Alive"] and other["NodeID"] == node for other in ray.nodes()):
                return
        driver.on_notice(f"a device of {prefix or 'this machine '}is retired: {cause}")

    async def _lend(self, node: str, depot: Any) -> None:
        lender = _remote(CompileNodeActor, node).remote()
        try:
            await depot.add_lender.remote(lender, await lender.open.remote(self.settings, self.bundle))
        except RayError:  # the stations compile for themselves
            return


def cluster_has_gpu() -> bool:
    return ray.cluster_resources().get("GPU", 0) > 0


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
