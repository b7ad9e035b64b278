"""What a reference does with a call: what it returns, and which arguments it writes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from cubefarm.backends.arrays import library_for
from cubefarm.backends.arrays.dense_results import is_dense
from cubefarm.backends.arrays.memory import copied, differs, overlap, share_elements, span
from cubefarm.calls.spec import map_leaves
from cubefarm.measure.answer import arrays_of
from cubefarm.measure.operands import Operands, Run
from cubejit.arrays import Array

_MOST_COMPARED = 16  # arrays of one result, each with each


class Solution(NamedTuple):
    want: Any
    returns: bool  # something other than an argument that it wrote
    outputs: dict[int, Array]  # by place, what it wrote in its arguments
    writes: bool  # there, or in arguments that it takes for its own copies
    seconds: float
    habits: set[str]
    is_dense: bool = False  # it returns arrays, and they are contiguous

    def outcome(self, result: Any, operands: Operands) -> Any:
        """What a run gave, in the form of `want`."""
        return _joined(result, self.returns, [operands.arrays[place] for place in self.outputs])


def solve(operands: Operands, reference: Callable, default: Callable | None) -> Solution:
    """Leaves the operands as they were, with the outputs among them writable.

    A reference that returns its answer may treat the arguments as its own copies: the `default` variant tells.
    """
    operands.take_checksums()
    with operands.undone() as changed_places:
        run = operands.guarded(reference)
        changed = {place: copied(operands.arrays[place]) for place in changed_places()}
        is_argument = any(run.result is operands.arrays[place] for place in changed)
        habits = habits_of(run, operands)
        result = map_leaves(copied, run.result)
        returns_dense = bool(arrays_of(run.result)) and is_dense(run.result)
    # An argument may only share its span with one that is written.
    written = {place: new for place, new in changed.items() if differs(operands.arrays[place], new)}
    writes = bool(written)
    if written and result is not None and default and not is_pure_output(operands, reference, min(written), written):
        with operands.undone(), suppress(Exception):
            untuned = operands.guarded(default)
            if untuned.result is not None and not operands.changed():
                written, is_argument, habits = {}, False, habits_of(untuned, operands)
    for place in written:
        operands.allow_writing(place)
    returns = result is not None and not is_argument
    want = _joined(result, returns, list(written.values()))
    return Solution(want, returns, written, writes, run.seconds, habits, returns_dense)


def habits_of(run: Run, operands: Operands) -> set[str]:
    """What a caller could notice of a run, other than its values, in words."""
    habits = {f"it changes {setting}" for setting in run.changed_settings}
    libraries = set(map(library_for, operands.arrays))
    results = arrays_of(run.result)
    for index, result in enumerate(results[:_MOST_COMPARED]):
        name = f"its result {index + 1}" if len(results) > 1 else "its result"
        if libraries and (library := library_for(result)) not in libraries:
            habits.add(f"{name} is an array of {library.name}")
        for place, argument in enumerate(operands.arrays):
            if place not in operands.writable and overlap(result, argument):
                habits.add(f"{name} shares memory with array {place + 1}")
        for other in range(index):
            if share_elements(result, results[other]):
                habits.add(f"{name} shares memory with its result {other + 1}")
    return habits


def is_pure_output(operands: Operands, reference: Callable, place: int, written: dict[int, Array]) -> bool:
    """Whether the reference writes the same in this array, whatever it held."""
    with operands.undone(), suppress(Exception):
        span(operands.arrays[place])[:] = 0
        operands.guarded(reference)
        return not differs(operands.arrays[place], written[place])
    return False


def _joined(result: Any, returns: bool, outputs: list[Array]) -> Any:
    """What `compare` gets: the result, then the arguments written; one of them comes bare."""
    parts = [result, *outputs] if returns else outputs
    if len(parts) > 1:
        return tuple(parts)
    return parts[0] if parts else None
