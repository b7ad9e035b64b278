import os
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

import cubejit as cj
from cubefarm.backends import backend_named


def pytest_configure(config):
    # pytest imports readline, which exports COLUMNS to the parallel workers. Commands would then wrap their tables.
    for variable in ("CUBEFARM_CACHE", "CUBEFARM_RECORD", "COLUMNS"):
        os.environ.pop(variable, None)
    if not os.environ.get("CUBEJIT_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="cubejit-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["CUBEJIT_CACHE_DIR"] = folder.name


class LaunchLog(cj.Observer):
    """Keeps the program, geometry and arguments of each launch, and skips them all."""

    def __init__(self):
        self.launches = []

    def launch(self, *launch):
        self.launches.append(launch)
        return False


@pytest.fixture
def launch_log():
    """Pass it to `cj.observing`."""
    return LaunchLog()


@pytest.fixture(scope="session")
def pretend_gpu():
    """The environment in which a process has one pretend GPU. See pretend_gpu/pretend/."""
    versions = [found.version for found in metadata.distributions(name="cupy-cuda13x")]
    if not versions or [int(part) for part in versions[0].split(".")[:2]] < [14, 3]:
        pytest.skip("needs cupy-cuda13x 14.3 or later, which the test extra installs")
    return {"PYTHONPATH": str(Path(__file__).with_name("pretend_gpu")), "CUDA_VISIBLE_DEVICES": "0"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not backend_named("cuda").is_present():
        pytest.skip("needs an NVIDIA GPU")
