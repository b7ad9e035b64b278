"""How GPUs are named to Ray, and to other sweeps."""

import os
import sys

import pytest

from cubefarm.backends.cuda import CudaBackend
from cubefarm.cluster import with_devices
from cubejit.cuda import driver

FIRST, SECOND = (f"00000000-0000-0000-0000-00000000000{number}" for number in (0, 1))


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    driver.model.cache_clear()
    yield
    driver.model.cache_clear()


def lock_in_job(first_gpu, name):
    backend = CudaBackend()
    os.environ.update(PRETEND_FIRST_GPU=first_gpu, CUDA_VISIBLE_DEVICES=name)
    os.environ.update(backend.ray_environment())
    backend.use_only(name)
    assert backend.display_name(()) == f"gpu {name}"
    return backend.part_names(())


def test_jobs_take_turns_only_on_the_same_gpu_whatever_they_call_it():
    assert lock_in_job("0", "0") != lock_in_job("1", "0")
    assert lock_in_job("0", "1") == lock_in_job("1", "0")


@pytest.mark.parametrize(("mig", "names"), [("", "0,1"), ("1", f"MIG-{FIRST},MIG-{SECOND}")])
def test_ray_is_told_of_each_gpu_or_slice(monkeypatch, mig, names):
    os.environ.update(PRETEND_MIG=mig, CUDA_VISIBLE_DEVICES="0,1")
    started = []
    monkeypatch.setattr(sys, "argv", ["with_devices", "ray", "start"])
    monkeypatch.setattr(os, "execvp", lambda program, command: started.extend(command))
    with_devices.main()
    assert (started[:2], started[-1]) == (["ray", "start"], "--num-gpus=2")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == names
