import os
import tempfile

import pytest

from cubefarm.station.machine import has_gpu


def pytest_configure(config):
    for variable in ("CUBEFARM_CACHE", "CUBEFARM_RECORD"):
        os.environ.pop(variable, None)
    if not os.environ.get("CUBEJIT_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="cubejit-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["CUBEJIT_CACHE_DIR"] = folder.name


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
