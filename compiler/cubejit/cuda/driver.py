"""The CUDA driver: devices, their primary contexts and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from cubejit.errors import MissingToolchain


class CudaError(RuntimeError):
    """A driver call failed."""


@cache
def api() -> Any:
    """cuda.bindings.driver, initialised."""
    try:
        from cuda.bindings import driver
    except ImportError:
        raise MissingToolchain(
            "cuda-bindings was not found: install cubefarm's cuda extra, as with pip install '.[cuda]' in a clone"
        ) from None
    try:
        check(driver.cuInit(0))
    except RuntimeError as error:
        raise MissingToolchain(f"no usable GPU ({error}): install the NVIDIA driver, version 580 or later") from None
    return driver


def check(answer: tuple) -> Any:
    """The value in a driver call's answer."""
    if answer[0]:
        raise CudaError(answer[0].name)
    return answer[-1]


@cache
def attribute(gpu: int, name: str) -> int:
    """CU_DEVICE_ATTRIBUTE_<name>."""
    which = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return check(api().cuDeviceGetAttribute(which, _handle(gpu)))


@cache
def model(gpu: int) -> str:
    return check(api().cuDeviceGetName(256, _handle(gpu))).partition(b"\0")[0].decode()


@cache
def target(gpu: int) -> str:
    """From sm_90 on, the "a" form, which has all of the device's instructions."""
    major, minor = attribute(gpu, "COMPUTE_CAPABILITY_MAJOR"), attribute(gpu, "COMPUTE_CAPABILITY_MINOR")
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


@cache
def primary_context(gpu: int) -> Any:
    """The context that CuPy and PyTorch use."""
    return check(api().cuDevicePrimaryCtxRetain(_handle(gpu)))


def current_gpu() -> int:
    """The GPU of this thread's context, else the first."""
    status, device = api().cuCtxGetDevice()
    return 0 if status else int(device)


@contextmanager
def using(gpu: int) -> Iterator[None]:
    check(api().cuCtxPushCurrent(primary_context(gpu)))
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


def _handle(gpu: int) -> Any:
    return check(api().cuDeviceGet(gpu))
