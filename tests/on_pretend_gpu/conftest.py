"""These tests need a process of their own, with the pretend GPU. tests/test_on_pretend_gpu.py starts it.

To run some by hand: PYTHONPATH=tests/pretend_gpu pytest tests/on_pretend_gpu -k NAME
"""

from importlib.util import find_spec

import pytest

if not find_spec("pretend"):
    collect_ignore_glob = ["*"]


@pytest.fixture
def log():
    """All that the test queues on the GPU, or waits for, in order."""
    from pretend import gpu

    gpu.synchronize()
    with gpu.logging() as log:
        yield log
