"""Which GPUs a process may use, and what they are called."""

import json
import os
from glob import glob
from uuid import UUID

from cubejit import MissingToolchain
from cubejit.cuda import driver

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_UUIDS = "CUBEFARM_GPU_UUIDS"  # by the names in _VISIBLE, for the workers, which may not ask the driver
_SHOWN_LENGTH = len("MIG-12345678")


def any_gpu() -> bool:
    """A job that was given no GPU still sees the machine's device files, but may not open them."""
    if os.environ.get(_VISIBLE, "0").strip() in ("", "-1"):
        return False
    if not any(os.access(path, os.R_OK | os.W_OK) for path in (*glob("/dev/nvidia[0-9]*"), *glob("/dev/dxg"))):
        return False
    try:
        return count() > 0
    except MissingToolchain as error:  # for any other cause, a sweep should say what to install
        return "CUDA_ERROR_NO_DEVICE" not in str(error)


def count() -> int:
    return driver.check(driver.api().cuDeviceGetCount())


def environment() -> dict[str, str]:
    """For a Ray that hands out these GPUs. A slice of a GPU under MIG has no number, so its UUID names it."""
    uuids = [_uuid(gpu) for gpu in range(count())]
    if any(uuid.startswith("MIG") for uuid in uuids):
        names = uuids
    elif _VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[_VISIBLE].split(",")][: len(uuids)]
    else:
        names = [str(gpu) for gpu in range(len(uuids))]
    return {_VISIBLE: ",".join(names), _UUIDS: json.dumps(dict(zip(names, uuids, strict=True)))}


def use_only(name: str) -> None:
    os.environ[_VISIBLE] = name


def own_name() -> str:
    """Of a worker's one GPU, short enough for a table."""
    return os.environ[_VISIBLE][:_SHOWN_LENGTH]


def own_uuid() -> str:
    """A number would not do for a lock: Slurm and containers call the first GPU of every job 0."""
    return json.loads(os.environ[_UUIDS])[os.environ[_VISIBLE]]


def _uuid(gpu: int) -> str:
    api = driver.api()
    raw = driver.check(api.cuDeviceGetUuid(driver.check(api.cuDeviceGet(gpu)))).bytes
    return f"{'MIG' if ' MIG ' in driver.model(gpu) else 'GPU'}-{UUID(bytes=raw)}"
