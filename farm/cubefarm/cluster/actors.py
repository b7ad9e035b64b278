"""The actors: a worker for each device and, on a cluster, a cache of builds and nodes that only compile."""

import asyncio
import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

import ray

from cubefarm.backends import HOST, backend_named
from cubefarm.backends.device import Device
from cubefarm.cluster.ray_setup import FOLDER_VARIABLE
from cubefarm.compilers.builds import Built, Recipe
from cubefarm.util.scratch import SOCKETS_FOLDER, scratch_folder
from cubefarm.worker import machine
from cubefarm.worker.compile_pool import CompilePool
from cubefarm.worker.device_worker import DeviceWorker, end_strays, take_over_process
from cubefarm.worker.process import start_forkserver
from cubefarm.worker.settings import Allocation, Settings
from cubejit.program import Binary

_KEPT_BYTES = 512 << 20
_until_exit = ExitStack()


def _prepared(settings: Settings, bundle: Any) -> Settings:
    del sys.modules["__main__"].__file__  # else each child would run Ray's worker script again
    # Actors and their children end by being killed, so they clean up nothing themselves.
    own = _until_exit.enter_context(scratch_folder(SOCKETS_FOLDER)) if bundle else None  # the embedded Ray has one
    os.environ["TMPDIR"] = tempfile.tempdir = str(own or os.environ[FOLDER_VARIABLE])
    return bundle.unpack(settings) if bundle else settings


class DeviceActor:
    """A DeviceWorker behind Ray. It touches neither the device nor code of users."""

    _worker: Any = None  # a DeviceWorker, once it is open

    async def open(
        self, kind: str, threads: int, count: int, settings: Settings, bundle: Any, build_cache: Any
    ) -> tuple[Device, str, int] | None:
        """Its device, its name on its machine and its compile width; None if all `count` devices there are taken."""
        context, backend = ray.get_runtime_context(), backend_named(kind)
        if not backend.runs_on_cores:  # a cluster's Ray may have been told to leave this to its actors
            backend.use_only(*context.get_accelerator_ids()[backend.ray_resource])
        if not (allocation := machine.claim_allocation(context.get_node_id(), backend, threads, count)):
            return None
        if not bundle:  # a cluster's Ray keeps its sweeps apart, but an embedded one knows of no other
            allocation = allocation._replace(locks=backend.part_names(allocation.cores))
        self._build_cache, self._handle = build_cache, context.current_actor
        self._bundle = bundle
        settings = _prepared(settings, bundle)
        take_over_process(allocation, settings)
        self._worker = DeviceWorker(allocation, settings, self._shared_build if build_cache else None)
        return await self._worker.identify(), backend.display_name(allocation.cores), len(allocation.spare_cores)

    async def run(self, job: Any) -> Any:
        if self._bundle:
            await self._bundle.values.fetch(job.call)
        return await self._worker.run(job)

    async def build(self, recipe: Recipe) -> Built:
        return await self._worker.compile_pool.build(recipe)

    async def ping(self) -> None:
        pass

    async def close(self) -> None:
        if self._worker:
            self._worker.close()
            end_strays()

    async def _shared_build(self, recipe: Recipe) -> Built:
        if recipe.travels:
            with suppress(ray.exceptions.RayError):
                return await self._build_cache.build.remote(recipe, self._handle)
        return await self.build(recipe)


class CompileNodeActor:
    """Compiles for accelerators on a machine that has none."""

    async def open(self, settings: Settings, bundle: Any) -> int:
        cores = machine.cores_within_quota(ray.get_runtime_context().get_node_id())
        start_forkserver(())
        allocation = Allocation(HOST, cores, (), machine.memory_share(len(cores)))
        self._pool = CompilePool(allocation, len(cores), _prepared(settings, bundle))
        return len(cores)

    async def build(self, recipe: Recipe) -> Built:
        return await self._pool.build(recipe)


class BuildCacheActor:
    """Has each program built once: by a compile node with a free core, else by the worker that asks first."""

    def __init__(self) -> None:
        self._results: dict[str, asyncio.Future] = {}
        self._free_cores: list[Any] = []  # a compile node for each
        self._bytes = 0

    async def add_compile_node(self, node: Any, cores: int) -> None:
        self._free_cores += [node] * cores

    async def build(self, recipe: Recipe, asker: Any) -> Built:
        if recipe.digest not in self._results:
            self._results[recipe.digest] = asyncio.ensure_future(self._build(recipe, asker))
        return await self._results[recipe.digest]

    async def _build(self, recipe: Recipe, asker: Any) -> Built:
        try:
            result = await self._built_elsewhere(recipe) or await asker.build.remote(recipe)
        except ray.exceptions.RayError:
            del self._results[recipe.digest]
            raise
        if isinstance(result, Binary):
            self._bytes += len(result.image)
        if self._bytes > _KEPT_BYTES:
            self._results = {digest: future for digest, future in self._results.items() if not future.done()}
            self._bytes = 0
        return result

    async def _built_elsewhere(self, recipe: Recipe) -> Binary | None:
        """An error may be the compile node's own, so only a binary counts."""
        if not (recipe.cross_compiles and self._free_cores):
            return None
        node = self._free_cores.pop(0)
        try:
            result = await node.build.remote(recipe)
        except ray.exceptions.RayError:
            return None
        self._free_cores.append(node)
        return result if isinstance(result, Binary) else None
