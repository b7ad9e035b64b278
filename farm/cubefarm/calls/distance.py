"""Which calls are like which."""

import zlib

import numpy as np

from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Call, numbers_in

LEAST_LENGTH = 9  # a smaller integer argument is more likely an axis or a flag than a size
_MAX_SIZES = 16
_OTHER_FORM = 4.0  # a call of another form is as far away as one 16 times the size


class CallDistance:
    """The calls of one set, and the distances between them: the sum of the logarithms of their sizes' ratios."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self._places = {call: place for place, call in enumerate(calls)}
        sizes = np.zeros((len(calls), _MAX_SIZES), np.float32)
        self._forms = np.zeros(len(calls), np.uint32)
        for place, call in enumerate(calls):
            own, flags = _sizes_and_flags(call)
            sizes[place, : len(own)] = own[:_MAX_SIZES]
            self._forms[place] = zlib.crc32(f"{call.form} {flags}".encode())
        self._sizes = np.ascontiguousarray(np.log2(sizes[:, sizes.any(axis=0)].T + 1))

    def nearest(self, call: Call, count: int, among: np.ndarray | None = None) -> list[Call]:
        """`among` has a flag for each call."""
        place = self._places[call]
        distances = np.abs(self._sizes - self._sizes[:, place, None]).sum(axis=0)
        distances[self._forms != self._forms[place]] += _OTHER_FORM
        distances[place] = np.inf
        if among is not None:
            distances[~among] = np.inf
        near = np.argpartition(distances, min(count, len(distances) - 1))[:count]
        return [self.calls[other] for other in sorted(near, key=distances.__getitem__) if distances[other] < np.inf]

    def place(self, call: Call) -> int:
        return self._places[call]


def _sizes_and_flags(call: Call) -> tuple[list[float], list[float]]:
    """A flag leaves a 0 among the sizes, so that each number keeps its column."""
    sizes: list[float] = []
    flags: list[float] = []
    for leaf in call.leaves:
        for number in numbers_in(leaf):
            if isinstance(leaf, ArraySpec) or (isinstance(number, int) and number >= LEAST_LENGTH):
                sizes.append(number)
            else:
                sizes.append(0)
                flags.append(number)
    return sizes, flags
