"""A recorded call of a voted set: what each variant leaves in its buffers, and whether two of them agree."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from cubefarm.backends.arrays import arrays_in, library_for
from cubefarm.backends.arrays.base import is_float, is_minifloat
from cubefarm.backends.arrays.describe import describe, strided_arrays
from cubefarm.backends.arrays.memory import copied, overlap, spec_of
from cubefarm.backends.base import Backend
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Arguments, Call
from cubefarm.declare.voted import VotedSet
from cubefarm.measure.answer import Answer
from cubefarm.measure.case import Case
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.operands import Run, Wrong
from cubefarm.measure.solution import Solution
from cubefarm.measure.tolerance import precision_of
from cubefarm.store.values import Values
from cubejit.arrays import Array

Outputs = dict[int, Array]  # by place: the buffers that a run changed, as it left them

_EPSILONS = 4  # of the narrowest type in the call, to which a kernel may round what it holds between steps
_LEAST_TOLERANCE = {"f64": 2**-30, "f32": 2**-12}  # sums run in another order
_TF32_TOLERANCE = 2**-8  # a GPU multiplies f32 matrices with 10 bits


class _OneReplay:
    """The source of a case that is made once, and never varied."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.buffers: list[Array] = []

    def make(self, case: CaseId, seed: int) -> Arguments:
        name = str(case.call.values)
        args, kwargs, _, self.buffers = Values.holding(name).load(name, self._kind)
        return args, kwargs

    def repeats(self, call: Call) -> bool:
        return False

    def free_arrays(self, call: Call) -> list[ArraySpec]:
        return []


class VotedCase(Case):
    """Its operands are whole buffers. Every run starts from their recorded bytes, and the answer is a speaker's."""

    op: VotedSet

    def __init__(self, op: VotedSet, backend: Backend, case_id: CaseId) -> None:
        replay = _OneReplay(backend.kind)
        super().__init__(op, backend, replay, case_id)
        self.operands.arrays = replay.buffers
        self.operands.take_checksums()
        self._recorded = list(map(copied, replay.buffers))
        self._summary = op.summary(self.operands.args, self.operands.kwargs)
        self._leaders: dict[str, Outputs] = {}

    @property
    def bytes(self) -> int:
        return (3 + len(self._leaders)) * sum(spec_of(buffer).bytes for buffer in self._recorded)

    @property
    def sibling(self) -> Case:
        return self

    @property
    def given_arrays(self) -> list[Array]:
        return strided_arrays(dict(sorted(self._summary.items())))

    def described(self) -> Call:
        return describe(self.id.call.op, (), self._summary)

    def names(self) -> list[str]:
        """Of each buffer: the first argument that lies in it."""
        found = [(name, array) for name, value in self._summary.items() for array in arrays_in(value)]
        return [
            next((f"`{name}`" for name, array in found if overlap(array, buffer)), f"buffer {place + 1}")
            for place, buffer in enumerate(self.operands.arrays)
        ]

    def ballot(self, name: str, variant: Callable, leaders: Mapping[str, Callable]) -> dict[str, list[int]]:
        """For each leader, the buffers on which the variant differs from it. All go by their identities."""
        self._leaders = {leader: self._leaders.get(leader) for leader in leaders}  # type: ignore[misc]
        for leader, function in leaders.items():
            if self._leaders[leader] is None:
                self._leaders[leader] = self._run(function)[0]
        own = self._run(variant)[0]
        found = {leader: list(self._differences(own, outputs, ())) for leader, outputs in self._leaders.items()}
        self._leaders[name] = own  # it may lead a group from now on
        return found

    def solve(self, reference: Callable, default: Callable | None = None) -> None:
        self._leaders = {}
        self.want, run = self._run(reference)
        self.reference = reference
        self.solution = Solution(self.want, False, {}, True, run.seconds, set())
        self.solved = True

    def require_substance(self) -> None:
        """A launch that changes nothing is still a launch that the program makes."""

    def check(self, variant: Callable, known_error: float = 0.0, measures_error: bool = False) -> Run:
        outputs, run = self._run(variant)
        if difference := self.difference(outputs):
            raise Wrong(difference)
        return run

    def difference(self, got: Any, known_error: float = 0.0) -> str | None:
        for place, difference in self._differences(got, self.want, self.id.uncompared).items():
            return f"it is outvoted on {self.names()[place]}: {difference.replace('the reference', 'the majority')}"
        return None

    def _run(self, function: Callable) -> tuple[Outputs, Run]:
        self._note_writes()  # of a run that failed
        self.operands.restore()
        run = self.operands.guarded(function)
        return {place: copied(self.operands.arrays[place]) for place in self._note_writes()}, run

    def _note_writes(self) -> list[int]:
        changed = self.operands.changed()
        self.operands.writable |= {place: self._recorded[place] for place in changed}
        return changed

    def _differences(self, got: Outputs, want: Outputs, left_out: Collection[int]) -> dict[int, str]:
        found = {}
        for place in sorted((got.keys() | want.keys()).difference(left_out)):
            recorded = self._recorded[place]
            answer = self._answer(want.get(place, recorded), recorded)
            if difference := answer.difference(got.get(place, recorded)):
                found[place] = difference
        return found

    def _answer(self, want: Array, recorded: Array) -> Answer:
        """Its scale is that of the elements which were written: the rest may hold anything."""
        dtype = spec_of(want).dtype
        if not is_float(dtype):
            return Answer(want, [], 0.0, 0.0)
        numbers = library_for(want).numbers
        written = numbers(want)[numbers(want) != numbers(recorded)]
        scale = Answer(written, [], None, None).parts[0].scale if len(written) else 0.0
        tolerance = self._tolerance(dtype)
        return Answer(want, [], tolerance, tolerance * scale + precision_of(dtype).least)

    def _tolerance(self, dtype: str) -> float:
        if is_minifloat(dtype):
            return 2 * precision_of(dtype).epsilon
        types = {spec_of(buffer).dtype for buffer in self._recorded}
        wide = ["bf16" if is_minifloat(each) else each for each in types if is_float(each)]
        narrowest = max(wide, key=lambda each: precision_of(each).epsilon)
        if narrowest == "f32" and not self.backend.runs_on_cores:
            return _TF32_TOLERANCE
        return max(_EPSILONS * precision_of(narrowest).epsilon, _LEAST_TOLERANCE.get(narrowest, 0.0))
