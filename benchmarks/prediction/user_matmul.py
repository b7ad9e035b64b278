"""A matmul from a C++ file, as a user would tune it."""

import numpy as np

import cubefarm as cf
import cubejit as cj

matmul = cf.TunableSet("user_matmul", reference=lambda a, b: a.astype("f8") @ b, any_shape=True)
source = cj.Source("user_matmul.cpp", "matmul")


@matmul.tunable(
    device="cpu",
    space={"rows": [1, 2, 3, 4, 6, 8], "lines": [1, 2, 3, 4, 6], "block_m": [24, 96, 384], "block_k": [32, 128, 512]},
    where=lambda rows, lines: 4 <= rows * lines <= 12,
    default={"rows": 4, "lines": 2, "block_m": 96, "block_k": 128},
)
def tiled(a, b, *, rows, lines, block_m, block_k):
    if not all(x.dtype == np.float32 and x.flags.c_contiguous and x.size for x in (a, b)):
        raise cf.Unsupported("needs dense f32 matrices")
    out = np.empty((len(a), b.shape[1]), np.float32)
    source.launch(out, a, b, *a.shape, b.shape[1], block_m, block_k, defines={"ROWS": rows, "LINES": lines})
    return out
