"""Triton's autotuned kernels as sets: all of a process's at once, or one by one."""

import triton  # noqa: F401  (under `cubefarm run` this imports the modules here, so none may be half loaded)
