"""Where a sweep runs: on this machine through an embedded Ray, or on a cluster."""

import asyncio
import os
import sys
from collections.abc import Collection
from contextlib import ExitStack
from functools import cached_property, partial
from importlib.util import find_spec

from threadpoolctl import threadpool_limits

from cubefarm.backends import backend_named, preferred_backend
from cubefarm.backends.arrays import allocators
from cubefarm.backends.arrays.describe import ON_HOST
from cubefarm.backends.base import Backend
from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call
from cubefarm.cluster.bundle import Bundle
from cubefarm.cluster.node import NodeInfo, survey
from cubefarm.cluster.ray_setup import cluster_ray, embedded_ray
from cubefarm.cluster.sent_values import SentValues
from cubefarm.compilers import imported_compilers
from cubefarm.declare.declaration import Declaration
from cubefarm.measure.inputs import libraries_of
from cubefarm.worker import machine
from cubefarm.worker.protocol import WorkerSource
from cubefarm.worker.settings import Settings
from cubejit import MissingToolchain
from cubejit.cpu import host

_SLOW_IMPORTS = ("scipy", "ml_dtypes")


class Farm(ExitStack):
    """The devices of one kind. Ray starts, or is joined, when it is first needed, and ends with the `with` block."""

    def __init__(self, kind: str | None, address: str | None, sets: dict[str, Declaration], settings: Settings) -> None:
        """`sets` are by the names that calls give them."""
        super().__init__()
        self._kind, self._address, self._sets, self._settings = kind, address, sets, settings
        self._local: dict[int, NodeInfo] = {}  # by threads
        self._is_running = False

    @cached_property
    def backend(self) -> Backend:
        if self._kind:
            return backend_named(self._kind)
        if not self._address:
            return preferred_backend()
        self._start()
        from cubefarm.cluster.fleet import cluster_backend

        return cluster_backend()

    def known_devices(self, threads: int) -> list[Device]:
        """Those known without Ray, so none of a cluster's."""
        return [] if self._address else self._this_machine(threads).devices

    def room(self, threads: int) -> int:
        """For a call's arrays, on a known device."""
        return self.backend.room(machine.memory_share(len(self.known_devices(threads))))

    def core_counts(self) -> list[int]:
        """How many threads an application would have on each of its machines."""
        if not self._address:
            return [host.available_threads()]
        self._start()
        from cubefarm.cluster.fleet import cluster_core_counts

        return cluster_core_counts()

    def devices(self, threads: int) -> dict[str, list[Device]]:
        """By machine."""
        if not self._address:
            return {"this machine": self.known_devices(threads)}
        self._start()
        from cubefarm.cluster.fleet import Fleet

        return asyncio.run(Fleet(self.backend, threads, self._settings).devices(partial(print, file=sys.stderr)))

    def workers(self, threads: int, calls: Collection[Call]) -> WorkerSource:
        """Of this many threads each, ready for these calls."""
        libraries = {name for call in calls for name in libraries_of(call, self._sets[call.op], self.backend)}
        settings = self._settings._replace(
            preload=self._slow_imports({name.removesuffix(ON_HOST) for name in libraries})
        )
        self._start()
        from cubefarm.cluster.fleet import Fleet  # Ray reads its settings when it is imported

        if self._address:
            bundle = self._bundle._replace(values=SentValues(calls))
            return Fleet(self.backend, threads, settings, bundle).supply_cluster
        return partial(Fleet(self.backend, threads, settings).supply_local, local=self._this_machine(threads))

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle.of(self._sets.values(), self._settings)

    def _this_machine(self, threads: int) -> NodeInfo:
        if threads not in self._local:
            self._local[threads] = survey(self.backend.kind, threads)
        return self._local[threads]

    def _slow_imports(self, libraries: Collection[str]) -> tuple[str, ...]:
        for name in libraries:
            if not (self._address or find_spec(name)):
                extra = f": cubefarm's {self.backend.kind} extra has it" if name == self.backend.library else ""
                raise MissingToolchain(f"{name} was not found, and a call needs its arrays{extra}")
        of_compilers = [name for compiler in imported_compilers() for name in compiler.preload]
        return tuple(
            dict.fromkeys([*libraries, *of_compilers, *(name for name in _SLOW_IMPORTS if name in sys.modules)])
        )

    def _start(self) -> None:
        if self._is_running:
            return
        self._is_running = True
        # After each of the search's small products, OpenBLAS's other threads would spin on the cores that time.
        self.enter_context(threadpool_limits(1, "blas"))
        if self._address:
            self.enter_context(cluster_ray(self._address))
        elif self.backend.runs_on_cores:
            self.enter_context(embedded_ray(cpus=len(os.sched_getaffinity(0)), gpus=0, meanwhile=allocators.load))
        else:
            count = len(self._this_machine(1).devices)
            os.environ.update(self.backend.ray_environment())
            self.enter_context(embedded_ray(cpus=count, gpus=count))
