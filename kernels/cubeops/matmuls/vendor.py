"""The product that the arrays' own library gives, with cubeops' result types."""

import numpy as np

import cubefarm as cf
from cubejit import arrays
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype
from cubeops.matmuls.problem import accumulator_type, result_type
from cubeops.parts.operands import Operand, array_module, as_array


def product(a: Array, b: Array) -> Array:
    if type(a) is np.ndarray is type(b) and a.dtype.char in "fd" and a.dtype is b.dtype:
        return a @ b
    a, b = as_array(a), as_array(b)
    library, type_ = arrays.library(a), Operand.of(a).type
    is_plain = library == arrays.library(b) and a.dtype == b.dtype and type_.is_float
    if library == "torch" and is_plain:
        return (a.detach() @ b.detach()).contiguous()
    if library == "torch" or library != arrays.library(b):
        raise cf.Unsupported("the library does not multiply arrays of these kinds or types")
    return a @ b if library == "cupy" and is_plain and type_.name != "bf16" else widened(a, b)


def widened(a: Array, b: Array) -> Array:
    """NumPy's or CuPy's product, in the accumulator's type: NumPy has no fast one for halves."""
    result = result_type(Operand.of(a).type, Operand.of(b).type)
    wide = numpy_dtype(accumulator_type(result).name)
    found = array_module(a).matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))
    return found.astype(numpy_dtype(result.name), copy=False)
