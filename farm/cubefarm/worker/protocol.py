"""All that a sweep or a check knows of devices. Ray is behind it in the product, and recorded timings in tests."""

from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from cubefarm.backends.device import Device

ORPHAN_SECONDS = 120.0  # that work waits with no device of its kind: Ray brings a lost node back within a minute


class WorkerLost(Exception):
    """The device went away. Its job has no outcome."""


class Worker(Protocol):
    name: str
    device: Device
    fails_with: str  # what can break as one: a GPU, or a machine with all its cores
    width: int  # how many variants it can compile while it times; 0 if it does one or the other

    async def run(self, job: Any) -> Any:
        """A SweepReply for a SweepJob, a CheckResult for a CheckJob."""

    def retire(self) -> None: ...


class WorkerSink(Protocol):
    on_notice: Callable[[str], None]

    def expect(self, device: Device) -> object:
        """Devices of this kind are on their way."""

    def abandon(self, device: Device) -> None:
        """None of this kind is left or on its way."""

    def join(self, worker: Worker) -> None: ...


# Hands devices over for as long as they keep coming.
WorkerSource = Callable[[WorkerSink], Coroutine[None, None, None]]


def loss_notice(worker: Worker, loss: WorkerLost) -> str:
    return f"{worker.name} was lost, and its work moves elsewhere: {loss}"
