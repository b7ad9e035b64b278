"""Which calls are like which."""

import math
import re
import zlib

import numpy as np

_SIZE = re.compile(r"(?<![\w.])\d+(?![\w.])")
_MAX_SIZES, _UNLIKE = 16, 4.0  # a call of another form is as far away as one 16 times the size


class CallDistance:
    """The calls of one set, and the distances between them."""

    def __init__(self, calls: list[str]) -> None:
        self.calls = calls
        self._places = {call: place for place, call in enumerate(calls)}
        self._sizes = np.zeros((len(calls), _MAX_SIZES), np.float32)
        for row, call in zip(self._sizes, calls, strict=True):
            sizes = [math.log2(int(size) + 1) for size in _SIZE.findall(call)[:_MAX_SIZES]]
            row[: len(sizes)] = sizes
        self._sizes = np.ascontiguousarray(self._sizes[:, self._sizes.any(axis=0)].T)
        self._forms = np.array([zlib.crc32(_SIZE.sub("", call).encode()) for call in calls])

    def nearest(self, call: str, count: int, among: np.ndarray | None = None) -> list[str]:
        """`among` has a flag for each call."""
        place = self._places[call]
        distances = np.abs(self._sizes - self._sizes[:, place, None]).sum(axis=0)
        distances += _UNLIKE * (self._forms != self._forms[place])
        distances[place] = np.inf
        if among is not None:
            distances[~among] = np.inf
        near = np.argpartition(distances, min(count, len(distances) - 1))[:count]
        return [self.calls[other] for other in sorted(near, key=distances.__getitem__) if distances[other] < np.inf]

    def place(self, call: str) -> int:
        return self._places[call]
