"""The target of each device, and what else a launch's geometry may depend on."""

import re
from functools import cache
from typing import NamedTuple

from cubejit import arrays, observers, simulator
from cubejit.cpu import host
from cubejit.cuda import driver
from cubejit.target import Target

H100_MULTIPROCESSORS = 132


class Gpu(NamedTuple):
    target: Target
    multiprocessors: int


@cache
def target_named(name: str) -> Target:
    """`name` is "cpu" for this machine's processor, or an architecture such as "sm_90a"."""
    if match := re.fullmatch(r"sm_(\d{2,3})[af]?", name):
        return Target(name, int(match[1]))
    if name in ("cpu", host.target()):
        return Target(host.target(), features=host.instruction_sets())
    raise ValueError(f'the target {name!r} is neither "cpu" nor an architecture such as "sm_90a"')


def gpu_for(array: arrays.Array) -> Gpu:
    """The GPU that holds it. For a host array, the offline or simulated one, with an H100's multiprocessors."""
    if (ordinal := arrays.gpu_of(array)) is not None:
        return _gpu(ordinal)
    return _gpu(observers.offline_architecture() or simulator.architecture or simulator.DEFAULT)


@cache
def _gpu(device: int | str) -> Gpu:
    if isinstance(device, str):
        return Gpu(target_named(device), H100_MULTIPROCESSORS)
    return Gpu(target_named(driver.target(device)), driver.attribute(device, "MULTIPROCESSOR_COUNT"))
