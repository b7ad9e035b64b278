"""Smaller calls, on which the many checks of a slow variant cost little."""

from cubefarm.calls.spec import Call
from cubefarm.measure.probes import Role, moves_of

_LARGE, _PERIOD = 512, 128


def smaller_calls(call: Call) -> list[Call]:
    """One for each large size, which it keeps, since long sums have faults of their own.

    The other large sizes shrink, and keep their remainders, so that the same tails run. A call with fewer than two
    large sizes has no smaller calls.
    """
    groups = [move.positions for move in moves_of(call) if move.role is Role.GROUP]
    large = [positions for positions in groups if call.numbers[positions[0]] >= _LARGE]
    if len(large) < 2:
        return []
    calls = []
    for kept in large:
        shrunk = {position for positions in large if positions != kept for position in positions}
        numbers = [
            _PERIOD + number % _PERIOD if position in shrunk else number for position, number in enumerate(call.numbers)
        ]
        calls.append(call.with_numbers(numbers))
    return calls if all(other.form == call.form for other in calls) else []
