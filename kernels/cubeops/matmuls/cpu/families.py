"""The CPU's tunables of matmul. An untuned call runs the first that accepts it."""

from cubeops.matmuls.cpu import default, dots, exact, logical, rows, tiled, tiny
from cubeops.parts.families import Family

_DOT_TILES = [{"rows": m, "columns": n} for m, n in ((4, 4), (3, 8), (4, 8))]
_EXACT_METHODS = {"method": ["tiles", "swapped tiles", "dot products"]}

DEFAULT = Family("cpu_default", default.by_shape, device="cpu")
OTHERS = [
    Family("cpu_dot_products", dots.dots, device="cpu", space=_DOT_TILES),
    Family("cpu_logical", logical.logical, device="cpu"),
    Family("cpu_scaled_rows", rows.scaled_rows, device="cpu", space={"streams": [2, 4, 8]}),
    Family("cpu_packed", tiled.packed, device="cpu", space=tiled.PACKINGS),
    Family("cpu_streamed", tiled.streamed, device="cpu", space=tiled.STREAMS),
    Family("cpu_tiny", tiny.tiny, device="cpu"),
    Family("cpu_exact", exact.exact, device="cpu", space=_EXACT_METHODS, exact=True),
]
