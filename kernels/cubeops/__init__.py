"""Tunable matmul and reduce for NumPy, CuPy and PyTorch arrays."""

from cubeops.matmuls.key import MatmulAutotuneKey, MatrixBatchLayout
from cubeops.matmuls.tunables import matmul
from cubeops.reductions.key import ReduceAutotuneKey
from cubeops.reductions.tunables import reduce

__all__ = ["MatmulAutotuneKey", "MatrixBatchLayout", "ReduceAutotuneKey", "matmul", "reduce"]
