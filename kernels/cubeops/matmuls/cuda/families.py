"""The GPU's tunables of matmul. An untuned call runs the first that accepts it."""

from cubeops.matmuls.cuda import default, mma, skinny, tiled, wgmma
from cubeops.parts.families import Family

DEFAULT = Family("cuda_default", default.by_shape, device="cuda", exact=True)
OTHERS = [
    Family("cuda_mma", mma.tiled, device="cuda", space=mma.CONFIGS),
    Family("cuda_skinny", skinny.skinny, device="cuda", space=skinny.CONFIGS),
    Family("cuda_shared", tiled.tiled, device="cuda", space=tiled.CONFIGS),
    Family("cuda_wgmma", wgmma.usual, device="cuda", space=wgmma.CONFIGS),
    Family("cuda_wgmma_fitted", wgmma.fitted, device="cuda", space={"rank": range(12)}, exact=True),
]
