"""Smaller calls, on which a slow variant costs little to check or to time."""

from cubefarm.calls.spec import Call
from cubefarm.measure.probes import Role, moves_of

_LARGE, _PERIOD, _LONGEST_PERIOD = 512, 128, 1024
_SCALE, _LEAST_BYTES_TO_SCALE = 3, 1 << 20


def smaller_calls(call: Call) -> list[Call]:
    """For checks: one for each large size, which it keeps, since long sums have faults of their own.

    The other large sizes shrink, and keep their remainders, so that the same tails run. A call with fewer than two
    large sizes has no smaller calls.
    """
    large = _large_sizes(call)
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


def scaled_down(call: Call) -> Call | None:
    """For timing: the call with about a third of each large size. None if its arrays are small, or were recorded."""
    if call.values or call.bytes < _LEAST_BYTES_TO_SCALE:
        return None
    shrunk = {position for positions in _large_sizes(call) for position in positions}
    numbers = [_third_of(int(number)) if position in shrunk else number for position, number in enumerate(call.numbers)]
    smaller = call.with_numbers(numbers)
    return smaller if smaller != call and smaller.form == call.form else None


def _third_of(size: int) -> int:
    """With the same tail and the same power of two as a factor, which decides how rows collide in a cache."""
    power_of_two = size & -size
    period = min(max(2 * power_of_two, _PERIOD), _LONGEST_PERIOD)
    remainder = size % period
    periods = max(round((size / _SCALE - remainder) / period), 0 if remainder else 1)
    return remainder + periods * period


def _large_sizes(call: Call) -> list[tuple[int, ...]]:
    """For each, its positions among the call's numbers."""
    groups = [move.positions for move in moves_of(call) if move.role is Role.GROUP]
    return [positions for positions in groups if call.numbers[positions[0]] >= _LARGE]
