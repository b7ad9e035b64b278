"""Triton's autotuned kernels as sets: all of a process's at once, or one by one. Importing this needs no Triton."""
