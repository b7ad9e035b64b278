"""What the farm needs of a kind of device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from cubefarm.backends.device import Device
from cubejit.arrays import Array


class Workload(NamedTuple):
    """A variant with its arguments, as a clock sees it."""

    function: Callable
    args: tuple
    kwargs: dict
    restore: Callable[[], None] | None  # puts back the arguments that a run writes; it is not timed


class Clock(Protocol):
    caches: str  # "warm" or "cold"
    runs_a_sample: int  # at most, not counting repeats of a very short run

    def sample(self, work: Workload, expected: float, placement: int) -> float:
        """The seconds of one run. Equal values of `placement` put the arrays that it allocates in like places."""


class Backend(ABC):
    """One kind of device: how to find it, name it, time work on it and wait for it.

    A device either runs on the host's cores, and then compiles and times in turn, or is an accelerator with memory of
    its own, for which the cores compile while it times.
    """

    kind: str
    runs_on_cores: bool
    library: str  # whose arrays a call gets, unless it or its set names another
    ray_resource: str  # "CPU" or "GPU": a device takes one, or one for each thread
    kept_bytes: int  # of inputs and answers, which the timing process holds for reuse
    least_probed_alignment = 1  # bytes; below it, a variant that breaks would cost too much to find

    @abstractmethod
    def is_present(self, threads: int = 1) -> bool:
        """Whether this machine has such a device."""

    @abstractmethod
    def devices(self, threads: int) -> list[Device]:
        """Those of this machine. Raises BadInput or MissingToolchain."""

    @abstractmethod
    def identify(self, ordinal: int | None = None, threads: int | None = None) -> Device:
        """By default, the device that this thread would use, with all the threads that this process has."""

    @abstractmethod
    def part_names(self, cores: Sequence[int]) -> tuple[str, ...]:
        """For the hardware that this process times on, from these cores. They are the same in every process."""

    @abstractmethod
    def display_name(self, cores: Sequence[int]) -> str:
        """For that hardware, as progress and reports show it."""

    @abstractmethod
    def room(self, host_bytes: int) -> int:
        """The bytes that a call's arrays may take on a device that has this share of the host's memory."""

    @abstractmethod
    def compiler_version(self) -> str: ...

    @abstractmethod
    def clock(self, arrays: Sequence[Array]) -> Clock:
        """For a call with these arrays."""

    def ray_environment(self) -> dict[str, str]:
        """What a Ray needs in its environment to hand out this machine's devices."""
        return {}

    def use_only(self, name: str) -> None:  # noqa: B027
        """Limits the processes that this one starts to the accelerator that Ray gave it."""

    def admits_one_process(self) -> bool:
        """Whether this thread's device refuses a second process."""
        return False

    def release_memory(self) -> None:  # noqa: B027
        """Gives back what clocks and generated arrays took of an application's device."""

    def start_timing_process(self, cores: Sequence[int], machine_cores: Sequence[int]) -> None:  # noqa: B027
        """Called once in a process that does nothing but time, on `cores` of those that the sweep may use."""

    def synchronize(self) -> None:  # noqa: B027
        """Waits for queued work. Raises RuntimeError if the device is lost to this process."""

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def working_on(self, array: Array | None) -> AbstractContextManager:
        """Gives all libraries the array's device and its library's present stream, in the thread that enters it."""
        return nullcontext()

    def is_capturing(self, array: Array) -> bool:
        """Whether work on the array is being recorded into a graph, and not run."""
        return False

    def first_to_use_threads(self, runs: Sequence[Callable[[], object]]) -> int | None:
        """The place of the first run that would spread over more cores than one, if it had them."""
        return None
