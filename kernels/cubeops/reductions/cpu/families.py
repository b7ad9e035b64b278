"""The CPU's tunables of reduce. An untuned call runs the first that accepts it."""

from cubeops.parts.families import Family
from cubeops.reductions.cpu import across, along, default

_ALONG = {"rows": [1, 2, 4, 8], "fetch": [0, 1, 2]}

DEFAULT = Family("cpu_default", default.by_shape, device="cpu")
OTHERS = [
    Family("cpu_across", across.across, device="cpu", space={"depth": [4, 8], "fetch": [False, True]}),
    Family("cpu_along", along.along, device="cpu", space=_ALONG, where=lambda rows, fetch: rows * fetch <= 4),
]
