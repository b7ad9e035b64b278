"""What a reference does with a call: what it returns, and which arguments it writes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from cubefarm.backends.arrays.memory import copied, differs, movable
from cubefarm.calls.spec import map_leaves
from cubefarm.measure.operands import Operands
from cubejit.arrays import Array


class Solution(NamedTuple):
    want: Any
    returns: bool  # something other than an argument that it wrote
    outputs: list[int]  # places among the operands' arrays
    writes: bool  # there, or in arguments that it takes for its own copies
    seconds: float

    def outcome(self, result: Any, operands: Operands) -> Any:
        """What a run gave, in the form of `want`."""
        return _joined([result] * self.returns + [operands.arrays[place] for place in self.outputs])


def solve(operands: Operands, reference: Callable, default: Callable | None) -> Solution:
    """Leaves the operands as they were, with the outputs among them writable.

    A reference that returns its answer may treat the arguments as its own copies: the `default` variant tells.
    """
    operands.take_checksums()
    with operands.undone():
        result, seconds = operands.guarded(reference)
        changed = {place: copied(operands.arrays[place]) for place in operands.changed()}
        is_argument = any(result is operands.arrays[place] for place in changed)
        result = map_leaves(copied, result)
    # An argument may only share its span with one that is written.
    written = {place: new for place, new in changed.items() if differs(operands.arrays[place], new)}
    writes = bool(written)
    if written and result is not None and default and not _is_pure_output(operands, reference, written):
        with operands.undone(), suppress(Exception):
            if operands.guarded(default)[0] is not None and not operands.changed():
                written, is_argument = {}, False
    for place in written:
        operands.allow_writing(place)
    returns = result is not None and not is_argument
    return Solution(_joined([result] * returns + list(written.values())), returns, list(written), writes, seconds)


def _is_pure_output(operands: Operands, reference: Callable, written: dict[int, Array]) -> bool:
    """The reference writes the same in the first of them, whatever that held."""
    place = min(written)
    with operands.undone(), suppress(Exception):
        movable(operands.arrays[place])[...] = 0
        operands.guarded(reference)
        return not differs(operands.arrays[place], written[place])
    return False


def _joined(parts: list) -> Any:
    """What `compare` gets: the result, then the arguments written; one of them comes bare."""
    return tuple(parts) if len(parts) > 1 else parts[0] if parts else None
