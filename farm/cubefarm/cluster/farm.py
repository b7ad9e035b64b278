"""Where a sweep runs: on this machine through an embedded Ray, or on a cluster."""

import asyncio
import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial

from cubefarm.backends.device import Device
from cubefarm.cluster import node as site
from cubefarm.cluster.bundle import Bundle
from cubefarm.cluster.ray_setup import cluster_ray, embedded_ray
from cubefarm.runtime.tunable_set import TunableSet
from cubefarm.worker import machine
from cubefarm.worker.protocol import WorkerSource
from cubefarm.worker.settings import Settings

_SLOW_IMPORTS = ("cupy", "torch", "triton", "scipy", "ml_dtypes")  # none of them initialises CUDA


class Farm:
    def __init__(self, kind: str | None, threads: int, address: str | None) -> None:
        self._kind, self._threads, self._address = kind, threads, address
        self._local = None if address else site.survey(kind or ("cuda" if machine.has_gpu() else "cpu"), threads)

    @property
    def known_devices(self) -> list[Device]:
        """Those known without starting Ray."""
        return self._local.devices if self._local else []

    @cached_property
    def room(self) -> int:
        """For a call's arrays, on a known device."""
        return machine.room(self.known_devices[0].kind, len(self.known_devices))

    def devices(self) -> dict[str, list[Device]]:
        """By machine."""
        if self._local:
            return {"this machine": self._local.devices}
        with cluster_ray(str(self._address)):
            from cubefarm.cluster.fleet import Fleet, cluster_has_gpu

            fleet = Fleet(self._kind or ("cuda" if cluster_has_gpu() else "cpu"), self._threads, Settings(()))
            return asyncio.run(fleet.devices(partial(print, file=sys.stderr)))

    @contextmanager
    def running(self, sets: list[TunableSet], settings: Settings) -> Iterator[WorkerSource]:
        _use_one_blas_thread()
        if self._local:
            kind, count = self._local.devices[0].kind, len(self._local.devices)
            with embedded_ray(cpus=count * self._threads, gpus=count * (kind == "cuda")):
                from cubefarm.cluster.fleet import Fleet  # Ray reads its settings when it is imported

                yield partial(
                    Fleet(kind, self._threads, _preloading(settings, sets, kind)).supply_local, local=self._local
                )
        else:
            bundle = Bundle.of(sets, settings)
            with cluster_ray(str(self._address)):
                from cubefarm.cluster.fleet import Fleet, cluster_has_gpu

                kind = self._kind or ("cuda" if cluster_has_gpu() else "cpu")
                yield Fleet(kind, self._threads, _preloading(settings, sets, kind), bundle).supply_cluster


def _preloading(settings: Settings, sets: list[TunableSet], kind: str) -> Settings:
    wanted = {*sys.modules, *(tunables.arrays for tunables in sets), "cupy" if kind == "cuda" else None}
    return settings._replace(preload=tuple(name for name in _SLOW_IMPORTS if name in wanted))


def _use_one_blas_thread() -> None:
    """After each of the search's small products, OpenBLAS's other threads would spin on the cores that time."""
    with suppress(AttributeError):  # only NumPy's wheels have this OpenBLAS
        ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__).scipy_openblas_set_num_threads64_(1)
