import os
import subprocess
import sys

import numpy as np
import pytest

import cubejit as cj


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def launch(request):
    """Launches on NumPy arrays, or on their copies on a GPU. On the CPU it also compiles the kernel to a cubin."""

    def on_cpu(kernel, *args, cubes=1, **options):
        kernel.launch(*args, cubes=cubes, **options)
        assert cj.binary_for(kernel.program("sm_90a", *args, **options)).image.startswith(b"\x7fELF")

    def on_gpu(kernel, *args, **options):
        import cupy

        moved = [cupy.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        kernel.launch(*moved, **options)
        for arg, copy in zip(args, moved, strict=True):
            if arg is not copy:
                arg[...] = copy.get()

    return on_cpu if request.param == "cpu" else on_gpu


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, and returns what it prints."""

    def run(text, name="script.py", **environment):
        (path := tmp_path / name).write_text(text)
        done = subprocess.run(
            [sys.executable, path], env=os.environ | environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
