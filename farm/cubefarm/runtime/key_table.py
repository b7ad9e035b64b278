"""The choices that serve one key on one device."""

import numpy as np

from cubefarm.backends.device import Device
from cubefarm.calls.coverage import Coverage
from cubefarm.calls.spec import Number
from cubefarm.store.entries import Entry, StoredChoice


class KeyTable:
    """Holds their coverage in arrays, so that finding those for a call takes no loop over the entries."""

    def __init__(self, here: Device, choices: list[tuple[StoredChoice, Entry]]) -> None:
        self.here, self.choices = here, choices
        if not choices:
            return
        count = len(choices[0][1].numbers)
        anywhere = Coverage((-np.inf,) * count, (np.inf,) * count, tuple(range(count)))
        low, high, ties = zip(*(choice.coverage or anywhere for choice, _ in choices), strict=True)
        self._low, self._high, self._ties = np.array(low, float), np.array(high, float), np.array(ties, int)
        self._logs = _logarithms(np.array([entry.numbers for _, entry in choices], float))

    def covering(self, numbers: tuple[Number, ...]) -> tuple[list[StoredChoice], Entry] | None:
        own = np.array(numbers, float)
        covers = ((self._low <= own) & (own <= self._high) & (own[self._ties] == own)).all(axis=1)
        distances = np.where(covers, abs(self._logs - _logarithms(own)).sum(axis=1), np.inf)
        if not covers[first := int(distances.argmin())]:
            return None
        entry, found = self.choices[first][1], []
        for place in range(first, len(self.choices)):
            if self.choices[place][1] is not entry:
                break
            if covers[place]:
                found.append(self.choices[place][0])
        return found, entry


def _logarithms(numbers: np.ndarray) -> np.ndarray:
    return np.log2(abs(numbers) + 1)
