"""The arguments of a call that was recorded with its values."""

from contextlib import suppress

from cubefarm.backends.arrays.base import is_float
from cubefarm.backends.arrays.describe import describe, strided_arrays
from cubefarm.backends.arrays.memory import overlap
from cubefarm.backends.base import Backend
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Arguments, Call
from cubefarm.declare.declaration import Declaration
from cubefarm.errors import BadInput
from cubefarm.measure import values
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.store.values import Replay, Values

_DRAWS = 3  # that differ


class RecordedInputs:
    """Replays the recorded arguments, with their views and overlaps.

    Real data has a structure that variants may rely on. So integers never change, and a probe or a new draw only
    scales or shifts the floats, all alike: what was sorted, symmetric or positive definite stays so.
    """

    def __init__(self, op: Declaration, backend: Backend) -> None:
        self._op, self._backend = op, backend
        self._generated = GeneratedInputs(op, backend)
        self._recorded_arguments: dict[str | None, str] = {}  # by the name of the values

    def replay(self, call: Call) -> Replay:
        name = str(call.values)
        return Values.holding(name).load(name, self._backend.kind)

    def make(self, case: CaseId, seed: int) -> Arguments:
        if case.is_resized and not self._was_recorded(case.call):
            return self._generated.make(case, seed)
        replay = self.replay(case.call)
        if case.pattern or case.draw % _DRAWS:
            arrays = strided_arrays((replay.args, dict(sorted(replay.kwargs.items()))))
            free = [arrays[place] for place in self._free_places(case.call)]
            fixed = [array for array in replay.arrays if not any(array is each for each in free)]
            for buffer in replay.buffers:
                if not any(overlap(buffer, array) for array in fixed):
                    values.transform(buffer, 0.5 ** (case.draw % _DRAWS), case.pattern)
        return self._op.binding.canonical(replay.args, replay.kwargs)

    def repeats(self, call: Call) -> bool:
        return True

    def free_arrays(self, call: Call) -> list[ArraySpec]:
        return [call.arrays()[place] for place in self._free_places(call)]

    def _free_places(self, call: Call) -> list[int]:
        """Of the floats whose values the set's `inputs` does not state."""
        places: list[int] = []
        with suppress(Exception):  # `inputs` may need hints or objects, and then states them all
            places = self._generated.free_places(call)
        return [place for place in places if is_float(call.arrays()[place].dtype)]

    def _was_recorded(self, call: Call) -> bool:
        """A call that is made from a recorded one still names that one's values."""
        if call.values not in self._recorded_arguments:
            self._recorded_arguments[call.values] = ""
            with suppress(BadInput):
                replay = self.replay(call)
                self._recorded_arguments[call.values] = describe("", replay.args, replay.kwargs).arguments
        return self._recorded_arguments[call.values] == call.arguments
