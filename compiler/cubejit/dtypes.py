"""The short names of array data types, for NumPy, CuPy and PyTorch alike."""

from functools import cache
from typing import Any

import numpy as np

from cubejit.errors import nearest

__all__ = ["LONG_NAMES", "dtype_name", "numpy_dtype"]

# NumPy and PyTorch agree on the long names.
LONG_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
    "e3m2": "float6_e3m2fn",
    "e2m3": "float6_e2m3fn",
    "e2m1": "float4_e2m1fn",
    "c64": "complex64",
    "c128": "complex128",
}
MINIFLOATS = ("e4m3", "e5m2", "e8m0", "e3m2", "e2m3", "e2m1", "e2m1x2")  # a byte each
_SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}


@cache
def dtype_name(dtype: Any) -> str:
    """The short name of a NumPy or PyTorch data type, or of a name. TypeError if it has none."""
    if isinstance(dtype, str) and dtype in LONG_NAMES:
        return dtype
    long = str(np.dtype(dtype) if isinstance(dtype, type) else dtype).removeprefix("torch.")
    if long not in _SHORT_NAMES:
        hint = nearest(long, [*LONG_NAMES, *_SHORT_NAMES]) if isinstance(dtype, str) else ""
        raise TypeError(f"data type {long} is not supported, only {', '.join(LONG_NAMES)}{hint}")
    return _SHORT_NAMES[long]


@cache
def numpy_dtype(name: str) -> np.dtype:
    if not hasattr(np, LONG_NAMES[name]):
        import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16 and the minifloats; it takes 0.4 s)
    return np.dtype(LONG_NAMES[name])
