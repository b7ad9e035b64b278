"""The GPU's tunables of reduce. An untuned call runs the first that accepts it."""

from cubeops.parts.families import Family
from cubeops.reductions.cuda import across, along, default, exact

DEFAULT = Family("cuda_default", default.by_shape, device="cuda")
OTHERS = [
    Family("cuda_across", across.across, device="cuda", **across.CONFIGS),
    Family("cuda_along", along.along, device="cuda", **along.CONFIGS),
    Family("cuda_along_exact", exact.along, device="cuda", exact=True, **along.CONFIGS),
    Family("cuda_across_exact", exact.across, device="cuda", exact=True, **across.CONFIGS),
]
