"""The actors: a station for each device, and on a cluster a depot of binaries and lenders of cores."""

import asyncio
import os
import sys
import tempfile
from contextlib import ExitStack
from typing import Any

import ray

from cubefarm.backends.device import Device
from cubefarm.compilers.builds import Recipe
from cubefarm.util.scratch import SOCKETS_FOLDER, scratch_folder
from cubefarm.worker import machine
from cubefarm.worker.compile_pool import CompilePool
from cubefarm.worker.device_worker import DeviceWorker
from cubefarm.worker.process import start_forkserver
from cubefarm.worker.settings import Settings
from cubejit.program import Binary, Program

_DEPOT_BYTES = 512 << 20
_until_exit = ExitStack()


def _prepared(settings: Settings, bundle: Any) -> Settings:
    del sys.modules["__main__"].__file__  # else each child would run Ray's worker script again
    # Actors and their children end by being killed, so they clean up nothing themselves.
    own = _until_exit.enter_context(scratch_folder(SOCKETS_FOLDER)) if bundle else None  # the embedded Ray has one
    os.environ["TMPDIR"] = tempfile.tempdir = str(own or ray.get_runtime_context().get_temp_dir())
    return bundle.unpack(settings) if bundle else settings


class DeviceActor:
    async def open(
        self, kind: str, threads: int, seats: int, settings: Settings, bundle: Any, depot: Any
    ) -> tuple[Device, str, int] | None:
        """Its device, its name on its machine and its compile width; None if every seat is taken."""
        context = ray.get_runtime_context()
        if not (seat := machine.claim_seat(context.get_node_id(), kind, threads, seats)):
            return None
        if not bundle:  # a cluster's Ray keeps its sweeps apart, but an embedded one knows of no other
            seat = seat._replace(turns=machine.parts_of(seat))
        self._depot, self._handle = depot, context.current_actor
        self._station = DeviceWorker(seat, _prepared(settings, bundle), self._shared_build if depot else None)
        name = (
            f"gpu {os.environ['CUDA_VISIBLE_DEVICES']}" if kind == "cuda" else f"cpu {','.join(map(str, seat.cores))}"
        )
        return await self._station.identify(), name, len(seat.spare_cores)

    async def run(self, job: Any) -> Any:
        return await self._station.run(job)

    async def build(self, recipe: Recipe) -> Any:
        return await self._station.builders.build(recipe)

    async def ping(self) -> None:
        pass

    async def close(self) -> None:
        self._station.close()

    async def _shared_build(self, recipe: Recipe) -> Any:
        if isinstance(recipe, Program):
            try:
                return await self._depot.build.remote(recipe, self._handle)
            except ray.exceptions.RayError:
                pass
        return await self.build(recipe)


class CompileNodeActor:
    """Compiles cubins on a machine without a GPU."""

    async def open(self, settings: Settings, bundle: Any) -> int:
        cores = tuple(os.sched_getaffinity(0))
        start_forkserver(())
        self._builders = CompilePool(cores, len(cores), machine.memory_share(len(cores)), _prepared(settings, bundle))
        return len(cores)

    async def build(self, recipe: Recipe) -> Any:
        return await self._builders.build(recipe)


class BuildCacheActor:
    """Has each program built once: by a lender with a free core, else by the station that asks first."""

    def __init__(self) -> None:
        self._results: dict[str, asyncio.Future] = {}
        self._free_cores: list[Any] = []  # a lender for each
        self._bytes = 0

    async def add_lender(self, lender: Any, cores: int) -> None:
        self._free_cores += [lender] * cores

    async def build(self, program: Program, asker: Any) -> Any:
        if program.digest not in self._results:
            self._results[program.digest] = asyncio.ensure_future(self._build(program, asker))
        return await self._results[program.digest]

    async def _build(self, program: Program, asker: Any) -> Any:
        try:
            result = await self._lent_build(program) or await asker.build.remote(program)
        except ray.exceptions.RayError:
            del self._results[program.digest]
            raise
        self._bytes += len(result.image) if isinstance(result, Binary) else 0
        if self._bytes > _DEPOT_BYTES:
            self._results, self._bytes = {d: future for d, future in self._results.items() if not future.done()}, 0
        return result

    async def _lent_build(self, program: Program) -> Binary | None:
        """An error may be the lender's own, so only a binary counts."""
        if not (program.is_cuda and self._free_cores):
            return None
        lender = self._free_cores.pop(0)
        try:
            result = await lender.build.remote(program)
        except ray.exceptions.RayError:
            return None
        self._free_cores.append(lender)
        return result if isinstance(result, Binary) else None
