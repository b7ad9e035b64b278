import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_on_pretend_gpu(pretend_gpu, compiles, tmp_path):
    """In the slow run, NVRTC also builds each kernel that CuPy is asked for, and so sees the types that it lacks."""
    environment = os.environ | pretend_gpu
    if compiles:
        environment |= {"PRETEND_COMPILE": "1", "CUPY_CACHE_DIR": str(tmp_path / "cupy")}
    folder = Path(__file__).with_name("on_pretend_gpu")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/tests", folder]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
