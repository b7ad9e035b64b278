"""Which of a long run's calls are worth recording, where any other can be predicted from them."""

import math

from cubefarm.calls.spec import Call, Number

FIRST_CALLS, MOST_CALLS = 16, 64  # of one form
_FIRST_GAP, _GAP_A_CALL = 0.25, 1 / 16  # in doublings


class Spread:
    """Takes the first calls of each form. A later one must lie apart from them all, the further the more there are."""

    def __init__(self) -> None:
        self._taken: dict[tuple, list[list[float]]] = {}

    def wants(self, call: Call) -> bool:
        taken = self._taken.get(_group(call), [])
        if len(taken) < FIRST_CALLS:
            return True
        gap, own = _FIRST_GAP + _GAP_A_CALL * (len(taken) - FIRST_CALLS), _scales(call.numbers)
        return len(taken) < MOST_CALLS and all(_distance(own, other) >= gap for other in taken)

    def add(self, call: Call) -> None:
        self._taken.setdefault(_group(call), []).append(_scales(call.numbers))


def _group(call: Call) -> tuple:
    return call.op, call.form, call.aliases


def _scales(numbers: tuple[Number, ...]) -> list[float]:
    return [math.log2(1 + abs(number)) for number in numbers]


def _distance(ours: list[float], theirs: list[float]) -> float:
    return max((abs(one - other) for one, other in zip(ours, theirs, strict=True)), default=0.0)
