"""One set of inputs for a call, its right answer, and whether a variant gives that answer."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from cubefarm.backends.arrays import is_array
from cubefarm.backends.arrays.base import is_float
from cubefarm.backends.arrays.dense_results import is_dense
from cubefarm.backends.arrays.describe import describe
from cubefarm.backends.arrays.memory import checksum, copied, span, spec_of
from cubefarm.backends.base import Backend
from cubefarm.calls.spec import Call, leaves, map_leaves
from cubefarm.declare.declaration import Declaration
from cubefarm.measure import sensitivity, values
from cubefarm.measure.answer import FEW_ELEMENTS, Answer, arrays_of
from cubefarm.measure.close import Close, close
from cubefarm.measure.inputs import CaseId, InputSource
from cubefarm.measure.operands import Operands, Run, Wrong
from cubefarm.measure.solution import habits_of, solve
from cubefarm.measure.translation import lenient, on_usual_arrays
from cubejit import Unsupported
from cubejit.arrays import Array

_OTHER_DRAWS = range(1000, 1004)
_NUDGES = 2


class NothingToCheck(Exception):
    pass


class Case:
    """The operands of a CaseId and, once it is solved, the judge of variants on them."""

    def __init__(self, op: Declaration, backend: Backend, source: InputSource, case_id: CaseId) -> None:
        self.op, self.backend, self.id = op, backend, case_id
        self._source = source
        self._compare = op.compare or close()
        seed = zlib.crc32(case_id.call.text.encode()) + case_id.draw
        self.operands = Operands(source, case_id, seed, backend)
        self.solved = False
        self.is_translated = False  # the reference needed views in another library
        self.timed: set[str] = set()  # the variants that are warm on these operands

    @property
    def bytes(self) -> int:
        arrays = [*self.operands.arrays, *self.operands.writable.values(), *arrays_of(self.solved and self.want)]
        own = sum(len(span(array)) for array in arrays)
        return own + self.sibling.bytes if "sibling" in vars(self) else own

    @property
    def given_arrays(self) -> list[Array]:
        """Those that its call lists."""
        return self.operands.arrays

    def described(self) -> Call:
        return describe(self.id.call.op, self.operands.args, self.operands.kwargs)

    def solve(self, reference: Callable, default: Callable | None = None) -> None:
        operands = self.operands
        try:
            self.solution = solve(operands, reference, default)
        except (AttributeError, TypeError, ValueError, RuntimeError):
            translated = on_usual_arrays(reference, self.op, self.backend, (operands.args, operands.kwargs))
            if not (self.op.reference and translated):
                raise
            reference, self.is_translated = translated, True
            self.solution = solve(operands, reference, default)
        self.reference, self._default = reference, default
        self.want = self.solution.want
        self.solved = True

    def require_substance(self) -> None:
        """A check that checks nothing is a failure."""
        remedy = "Give the set `inputs` that suit it, or a `compare` if this answer is a real one."
        sizes = [spec_of(array).bytes for array in self.operands.arrays]
        if not isinstance(self._compare, Close) or not sizes or 0 in sizes:
            return
        if self.want is None:
            raise NothingToCheck(f"the reference returns nothing and changes no argument. {remedy}")
        if self.id.has_unusual_values:
            return
        if self.answer.mostly_nan():
            raise NothingToCheck(f"the reference's answer is mostly NaN or infinite. {remedy}")
        if self.answer.all_zero() and not self._compare.allow_zero:
            few = all(part.size < FEW_ELEMENTS for part in self.answer.parts)
            if not few or all(other.all_zero() for other in self._other_answers):
                raise NothingToCheck(f"the reference's answer is all zero. {remedy[:-1]}: cf.close(allow_zero=True).")

    def check(self, variant: Callable, known_error: float = 0.0, measures_error: bool = False) -> Run:
        """Runs a variant once, and raises Wrong if it is. Its error is of use only under the set's own `compare`."""
        self.operands.restore()
        try:
            run = self.operands.guarded(variant)
        except Unsupported:
            if changed := self.operands.changed():
                message = f"it writes {self._name_of(changed[0])} and then refuses the call, which would run twice"
                raise Wrong(message, needs_restart=True, is_certain=True) from None
            raise
        got = self.solution.outcome(run.result, self.operands)
        difference = self.difference(got, known_error)
        if measures_error and self.op.compare and not difference and not self.id.is_probe:
            run = run._replace(error=sensitivity.relative_error(got, self.answer))
        self.require_intact(run.result)
        if difference:
            raise Wrong(difference)
        self._require_like_reference(run)
        return run

    def require_intact(self, result: Any = None) -> None:
        self.operands.restore()
        for place in self.operands.changed():
            if place in self.operands.writable:
                raise Wrong(f"it writes between the elements of {self._name_of(place)}", needs_restart=True)
            is_returned = any(self.operands.arrays[place] is leaf for leaf in leaves(result))
            if not ((is_returned or not isinstance(self._compare, Close)) and self._adopt_scratch(place)):
                message = f"it changes {self._name_of(place)}, which the reference leaves alone"
                if result is None and self.solution.returns:
                    message += "; if it is the output, the reference must write it too"
                raise Wrong(message, needs_restart=True)

    def difference(self, got: Any, known_error: float = 0.0) -> str | None:
        """`known_error` is the variant's relative error on plain values."""
        difference = self._plain_difference(got)
        if difference and self.id.has_unusual_values and self.answer.fits(got):
            nudged, scales = self._nudged_answers, self._least_scales
            return sensitivity.excess_error(got, self.answer, nudged, self._specs(), known_error, scales)
        return difference

    @cached_property
    def answer(self) -> Answer:
        tolerance = self._compare if isinstance(self._compare, Close) else close()
        return Answer(self.want, self._specs(), tolerance.rtol, tolerance.atol)

    @cached_property
    def sibling(self) -> "Case":
        """The same call on fresh values."""
        return self.relative(self.id.draw + 1)

    def relative(self, draw: int, change: Callable[[list[Array]], None] = lambda arrays: None) -> "Case":
        other = Case(self.op, self.backend, self._source, self.id._replace(draw=draw))
        change(other.operands.arrays)
        other.solve(self.reference, self._default)
        return other

    def _plain_difference(self, got: Any) -> str | None:
        if not isinstance(self._compare, Close):
            try:
                verdict = lenient(self._compare, self.op, self.backend)(got, map_leaves(copied, self.want))
            except AssertionError as error:  # as np.testing raises; it returns None when content
                return f"`compare` rejects it: {str(error).strip()}"
            accepted = all(part is None or (part.all() if is_array(part) else part) for part in leaves(verdict))
            return None if accepted else "`compare` rejects it"
        parts = self.answer.parts
        few = [index for index, part in enumerate(parts) if 0 < part.size < FEW_ELEMENTS and not part.least_scale]
        if (difference := self.answer.difference(got)) and few:
            for index in few:  # a lone sum may cancel to almost nothing: see how large such answers usually are
                others = [other.parts[index].scale for other in self._other_answers if index < len(other.parts)]
                parts[index].least_scale = sorted([0.0, *others])[-2:][0]
            return self.answer.difference(got)
        return difference

    def _require_like_reference(self, run: Run) -> None:
        """In all that a caller could notice but the values. What the default variant does is allowed too."""
        habits = habits_of(run, self.operands) - self.solution.habits
        if habits and (habits := habits - self._habits_of_default):
            raise Wrong(f"{min(habits)}, unlike the reference", is_certain=True)

    @cached_property
    def _habits_of_default(self) -> set[str]:
        with self.operands.undone(), suppress(Exception):
            if self._default:
                return habits_of(self.operands.guarded(self._default), self.operands)
        return set()

    @cached_property
    def untuned_is_dense(self) -> bool:
        """Whether the call's result is contiguous with no cache."""
        with self.operands.undone(), suppress(Exception):
            if self._default:
                return is_dense(self.operands.guarded(self._default).result)
        return self.solution.is_dense

    @cached_property
    def _other_answers(self) -> list[Answer]:
        return [self.relative(draw).answer for draw in _OTHER_DRAWS]

    @cached_property
    def _nudged_answers(self) -> list[Any]:
        """The reference's, with the last bits of the inputs changed."""
        answers = []
        for seed in range(_NUDGES):

            def nudge(arrays: list[Array], seed: int = seed) -> None:
                for array in {id(array): array for array in arrays}.values():
                    if is_float(dtype := spec_of(array).dtype):
                        size = sensitivity.nudge_for(dtype)
                        values.rescale(array, 1 - size, 1 + size, 2 * seed)

            answers.append(self.relative(self.id.draw, nudge).want)
        return answers

    @cached_property
    def _least_scales(self) -> list[float]:
        """On small values a variant may keep its usual error, as tanh by a sigmoid does, unless the answer scales."""
        if self.id.pattern is not values.Pattern.SMALL:
            return []

        def enlarge(arrays: list[Array]) -> None:
            for array in arrays:
                values.enlarge(array)

        usual = self.relative(self.id.draw, enlarge).answer.parts
        if len(usual) != len(self.answer.parts):
            return []
        is_strict = isinstance(self._compare, Close) and self._compare.rtol is None and self._compare.atol is None
        pairs = zip(self.answer.parts, usual, strict=True)
        return [0.0 if is_strict and sensitivity.is_multiple(ours, theirs) else theirs.scale for ours, theirs in pairs]

    def _adopt_scratch(self, place: int) -> bool:
        """An argument is free to write if the reference's answer does not depend on it."""

        def blank(twins: list[Array]) -> None:
            span(self.operands.arrays[place])[:] = span(twins[place])  # or the next variant would find the answer there
            span(twins[place])[:] = 0

        if self._plain_difference(self.relative(self.id.draw, blank).want):
            return False
        self.operands.allow_writing(place)
        self.operands.checksums[place] = checksum(self.operands.arrays[place])
        return True

    def _specs(self) -> list:
        return list(map(spec_of, self.operands.arrays))

    def _name_of(self, place: int) -> str:
        return f"array {place + 1} ({spec_of(self.operands.arrays[place])})"
