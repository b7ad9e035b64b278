"""One set of inputs for a call, its right answer, and whether a variant gives that answer."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from cubefarm.backends.arrays.memory import checksum, copied, differs, overlap, span
from cubefarm.calls.spec import ArraySpec, leaves, map_leaves
from cubefarm.declare.close import Close, close
from cubefarm.declare.declaration import Declaration
from cubefarm.measure.answer import FEW_ELEMENTS, Answer, arrays_of
from cubefarm.measure.operands import Arguments, Operands, Wrong
from cubefarm.measure.solution import solve
from cubejit import arrays
from cubejit.arrays import Array

_OTHER_SEEDS = range(1000, 1004)


class NothingToCheck(Exception):
    pass


class Case:
    def __init__(self, tunables: Declaration, make: Callable[[int], Arguments], seed: int, on_gpu: bool) -> None:
        self._tunables, self._make, self._compare = tunables, make, tunables.compare or close()
        self.operands = Operands(make, seed, on_gpu)
        self.bytes = sum(span(array).size for array in self.operands.arrays)
        self.solved = False

    def solve(self, reference: Callable, default: Callable | None = None) -> None:
        self._reference, self._default = reference, default
        self.solution = solve(self.operands, reference, default)
        self.want = self.solution.want
        self.bytes += sum(span(array).size for array in (*arrays_of(self.want), *self.operands.writable.values()))
        self.solved = True

    def require_substance(self) -> None:
        """A check that checks nothing is a failure."""
        remedy = "Give the set `inputs` that suit it, or a `compare` if this answer is a real one."
        sizes = [span(array).size for array in self.operands.arrays]
        if not isinstance(self._compare, Close) or not sizes or 0 in sizes:
            return
        if self.want is None:
            raise NothingToCheck(f"the reference returns nothing and changes no argument. {remedy}")
        if self._answer.mostly_nan():
            raise NothingToCheck(f"the reference's answer is mostly NaN or infinite. {remedy}")
        if self._answer.all_zero() and not self._compare.allow_zero:
            few = all(part.size < FEW_ELEMENTS for part in self._answer.parts)
            if not few or all(other.all_zero() for other in self._other_answers):
                raise NothingToCheck(f"the reference's answer is all zero. {remedy[:-1]}: cf.close(allow_zero=True).")

    def check(self, run: Callable, earlier: list[Any] | None = None) -> float:
        """Runs a variant once, and raises Wrong if it is. Returns a lower estimate of the time that it took.

        `earlier` holds its results so far, as a caller might. This one is added.
        """
        self.operands.restore()
        result, seconds = self.operands.guarded(run)
        difference = self.difference(self.solution.outcome(result, self.operands))
        self.require_intact(result)
        if difference:
            raise Wrong(difference)
        if earlier is not None:
            if (reused := self._reused(result, earlier)) and not self._may_reuse(reused):
                raise Wrong("it returns the memory of an earlier result, which its caller may still hold")
            earlier.append(result)
        return seconds

    def require_intact(self, result: Any = None) -> None:
        self.operands.restore()
        for place in self.operands.changed():
            array = self.operands.arrays[place]
            name = f"array {place + 1} ({ArraySpec.of(array)})"
            if place in self.operands.writable:
                raise Wrong(f"it writes between the elements of {name}", spoiled=True)
            offered = any(array is leaf for leaf in leaves(result)) or not isinstance(self._compare, Close)
            if not (offered and self._adopt_scratch(place)):
                is_output = result is None and self.solution.returns
                hint = "; if it is the output, the reference must write it too" * is_output
                raise Wrong(f"it changes {name}, which the reference leaves alone{hint}", spoiled=True)

    def difference(self, got: Any) -> str | None:
        if not isinstance(self._compare, Close):
            try:
                verdict = self._compare(got, map_leaves(copied, self.want))
            except AssertionError as error:  # as np.testing raises; it returns None when content
                return f"`compare` rejects it: {str(error).strip()}"
            accepted = all(part is None or (part.all() if arrays.library(part) else part) for part in leaves(verdict))
            return None if accepted else "`compare` rejects it"
        parts = self._answer.parts
        few = [index for index, part in enumerate(parts) if 0 < part.size < FEW_ELEMENTS and not part.least_scale]
        if (difference := self._answer.difference(got)) and few:
            for index in few:  # a lone sum may cancel to almost nothing: see how large such answers usually are
                others = [other.parts[index].scale for other in self._other_answers if index < len(other.parts)]
                parts[index].least_scale = sorted([0.0, *others])[-2:][0]
            return self._answer.difference(got)
        return difference

    @cached_property
    def _answer(self) -> Answer:
        tolerance = self._compare if isinstance(self._compare, Close) else close()
        return Answer(self.want, list(map(ArraySpec.of, self.operands.arrays)), tolerance.rtol, tolerance.atol)

    @cached_property
    def _other_answers(self) -> list[Answer]:
        return [self._relative(seed)._answer for seed in _OTHER_SEEDS]

    def _relative(self, seed: int, change: Callable[[list[Array]], None] = lambda arrays: None) -> "Case":
        other = Case(self._tunables, self._make, seed, self.operands.on_gpu)
        change(other.operands.arrays)
        other.solve(self._reference, self._default)
        return other

    def _reused(self, result: Any, earlier: Sequence[Any]) -> set[int]:
        """The places of a result's arrays that lie in an earlier result, and in no argument."""
        return {
            place
            for place, array in enumerate(arrays_of(result))
            if any(overlap(array, held) for held in arrays_of(list(earlier)))
            and not any(overlap(array, given) for given in self.operands.arrays)
        }

    def _may_reuse(self, places: set[int]) -> bool:
        """Where the reference reuses memory too, or the answer is always the same."""
        with self.operands.undone():
            first, second = (self.operands.guarded(self._reference)[0] for _ in range(2))
        other = self._relative(_OTHER_SEEDS[0]).want
        pairs = enumerate(zip(arrays_of(self.want), arrays_of(other), strict=False))
        constant = {place for place, pair in pairs if not differs(*pair)}
        return places <= constant | self._reused(second, [first]) or not self.difference(other)

    def _adopt_scratch(self, place: int) -> bool:
        """An argument is free to write if the reference's answer does not depend on it."""

        def blank(twins: list[Array]) -> None:
            span(self.operands.arrays[place])[:] = span(twins[place])  # or the next variant would find the answer there
            span(twins[place]).fill(0)

        if self.difference(self._relative(self.operands.seed, blank).want):
            return False
        self.operands.allow_writing(place)
        self.operands.checksums[place] = checksum(self.operands.arrays[place])
        return True
