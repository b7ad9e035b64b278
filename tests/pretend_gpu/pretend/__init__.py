"""Pretend GPUs for tests. They show calls, streams, order and errors, and nothing of a real GPU's speed.

gpu.py      the devices, their queues, and the log that tests read
driver.py, runtime.py, cublas.py    the parts of CUDA that CuPy and cubejit call
values.py   NumPy computes what CuPy's own kernels would have
pytorch.py  a thin disguise of PyTorch's CPU tensors, which a test puts on by itself

The variables that start with PRETEND_ make them act as other machines do. Each is explained where it is read.
"""
