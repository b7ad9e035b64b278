"""What a signature cannot show, and so is checked at each call: alignment, and overlap with a written array."""

from collections.abc import Callable
from itertools import product
from operator import call
from typing import Any

import numpy as np

from cubefarm.backends.arrays import library_for, library_named
from cubefarm.backends.arrays.describe import strided_arrays
from cubefarm.backends.arrays.memory import share_elements, spec_of
from cubefarm.runtime.candidate import Candidate

Guard = Callable[[tuple, dict[str, Any]], str | None]  # says why a call's arguments were not verified, if so


def guard_for(candidate: Candidate, args: tuple, kwargs: dict[str, Any]) -> Guard | None:
    """For calls with the signature of these arguments. None if every such call is safe."""
    if not (candidate.alignments or candidate.written):
        return None
    arrays = strided_arrays((args, kwargs))
    check = _array_check(candidate, arrays)
    if not check:
        return None
    positions = [position for position, value in enumerate(args) if type(value) in set(map(type, arrays))]
    if len(positions) < len(arrays):  # some are in lists, or come by name
        return lambda args, kwargs: check(strided_arrays((args, kwargs)))
    if (
        set(map(type, arrays)) == {np.ndarray}
        and max(candidate.alignments, default=1) <= library_named("numpy").alignment
    ):
        return _quick_for_owners(check, positions, bool(candidate.written))
    return lambda args, kwargs: check([args[position] for position in positions])


def _quick_for_owners(check: Callable[[list], str | None], positions: list[int], may_overlap: bool) -> Guard:
    """A NumPy array that owns its memory has the allocator's alignment, and overlaps no other that does."""
    if len(positions) == 2:  # an input and an output, written out since the loops would cost as much again
        first, second = positions

        def guard_of_two(args: tuple, kwargs: dict[str, Any]) -> str | None:
            one, other = args[first], args[second]
            return None if one.base is None and other.base is None and one is not other else check([one, other])

        return guard_of_two
    pairs = [(one, other) for one, other in product(positions, repeat=2) if one < other and may_overlap]

    def guard(args: tuple, kwargs: dict[str, Any]) -> str | None:
        for position in positions:
            if args[position].base is not None:
                return check([args[position] for position in positions])
        for one, other in pairs:
            if args[one] is args[other]:
                return check([args[position] for position in positions])
        return None

    return guard


def _array_check(candidate: Candidate, arrays: list) -> Callable[[list], str | None] | None:
    specs = list(map(spec_of, arrays))
    readers = [library_for(array).address_reader(type(array)) for array in arrays]
    aligned = [(place, needed) for place, needed in enumerate(candidate.alignments) if needed > specs[place].itemsize]
    starts = [spec.extent().start * spec.itemsize for spec in specs]
    # Two spans overlap if the second array's address, less the first's, lies strictly between these bounds.
    pairs = [
        (one, other, starts[one] - starts[other] - specs[other].bytes, starts[one] - starts[other] + specs[one].bytes)
        for one, other in product(range(len(arrays)), repeat=2)
        if one < other and (one in candidate.written or other in candidate.written)
    ]
    if not (aligned or pairs):
        return None

    def check(arrays: list) -> str | None:
        addresses = list(map(call, readers, arrays))
        for place, needed in aligned:
            if addresses[place] % needed:
                return f"it was verified with array {place + 1} aligned to {needed} bytes"
        for one, other, low, high in pairs:
            distance = addresses[other] - addresses[one]
            is_verified = distance == 0 and (one, other) in candidate.aliases
            if low < distance < high and not is_verified and share_elements(arrays[one], arrays[other]):
                return f"it was not verified with arrays {one + 1} and {other + 1} overlapping"
        return None

    return check
