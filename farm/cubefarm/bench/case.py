"""One set of inputs for a call with its right answer, and the checks that a variant must pass on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from cubefarm.bench import allocators
from cubefarm.bench.answer import FEW_ELEMENTS, Answer
from cubefarm.bench.guards import Guards
from cubefarm.bench.memory import checksum, copied, maths_for, span
from cubefarm.bench.stopwatch import Stopwatch
from cubefarm.calls import ArraySpec, leaves, map_leaves
from cubefarm.tolerance import Close, close
from cubefarm.tunable_set import TunableSet
from cubejit import arrays
from cubejit.arrays import Array

Arguments = tuple[tuple, dict[str, Any]]
_POISON_BYTES_A_SECOND = 4e9
_OTHER_SEEDS = range(1000, 1004)


class Wrong(Exception):
    """`spoiled` says that the case, or memory beside it, is no longer as it was."""

    def __init__(self, message: str, spoiled: bool = False) -> None:
        super().__init__(message)
        self.spoiled = spoiled
        self.launches = False  # then a rehearsal or a wait for a build may have left it with unfilled arrays


class NothingToCheck(Exception):
    pass


class Case:
    def __init__(self, tunables: TunableSet, make: Callable[[int], Arguments], seed: int, on_gpu: bool) -> None:
        self._tunables, self._make, self._seed, self.on_gpu = tunables, make, seed, on_gpu
        self._guards = Guards(on_gpu)
        self.placement = seed  # of the arrays that variants allocate while they are timed
        if not on_gpu:
            allocators.place_as(seed + 1)
        with self._guards.watching():
            self.args, self.kwargs = make(seed)
        self._arrays = list({id(a): a for a in leaves((self.args, self.kwargs)) if arrays.library(a)}.values())
        self._outputs: list[Array] = []  # the arguments that the reference writes
        self._saved: dict[int, tuple[Array, Array]] = {}  # each argument that may be written, and its first values
        self._compare = tunables.compare or close()
        self.want: Any = None
        self.solved = False
        self.bytes = sum(span(array).size for array in self._arrays)

    @property
    def has_gpu_arrays(self) -> bool:
        return any(arrays.gpu_of(array) is not None for array in self._arrays)

    @property
    def needs_restoring(self) -> bool:
        return bool(self._saved)

    def solve(self, reference: Callable, default: Callable | None = None) -> None:
        """Runs the reference, keeps its answer and which arguments it writes, and puts those back.

        A reference that returns its answer may treat the arguments as its own copies: the `default` variant tells.
        """
        self._reference, self._default = reference, default
        self.checksums = list(map(checksum, self._arrays))
        with self._undone():
            result, self.reference_seconds = self._guarded(reference)
            changed = [(array, copied(array)) for array in self._changed()]
            is_argument = any(result is array for array, _ in changed)
            result = map_leaves(copied, result)
        # An argument may only share its span with one that is written.
        written = [(array, new) for array, new in changed if _differs(array, new)]
        self.reference_writes = bool(written)
        if written and result is not None and default and not self._is_pure_output(*written[0]):
            with self._undone(), suppress(Exception):
                if self._guarded(default)[0] is not None and not self._changed():
                    written, is_argument = [], False
        self._outputs = [array for array, _ in written]
        self._saved = {id(array): (array, copied(array)) for array in self._outputs}
        self._returns = result is not None and not is_argument
        self.want = self._outcome(result, [new for _, new in written])
        self.bytes += sum(span(array).size for array in leaves((self.want, written)) if arrays.library(array))
        self.solved = True

    def _is_pure_output(self, array: Array, written: Array) -> bool:
        """The reference writes the same there, whatever it held."""
        with self._undone(), suppress(Exception):
            array[...] = 0
            self._guarded(self._reference)
            return not _differs(array, written)
        return False

    @contextmanager
    def _undone(self) -> Iterator[None]:
        before = [span(array).copy() for array in self._arrays]
        try:
            yield
        finally:
            for array, content in zip(self._arrays, before, strict=True):
                span(array)[:] = content

    def require_substance(self) -> None:
        """A check that checks nothing is a failure."""
        remedy = "Give the set `inputs` that suit it, or a `compare` if this answer is a real one."
        sizes = [span(array).size for array in self._arrays]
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

    def restore(self) -> None:
        for array, first in self._saved.values():
            array[...] = first

    def check(self, run: Callable) -> float:
        """Runs a variant once, and raises Wrong if it is. Returns a lower estimate of the time that it took."""
        self.restore()
        result, seconds = self._guarded(run)
        got = self._outcome(result, self._outputs)
        difference = self.difference(got)
        self.require_intact(result)
        if difference:
            raise Wrong(difference)
        return seconds

    def require_intact(self, result: Any = None) -> None:
        self.restore()
        for array in self._changed():
            place = f"array {[id(a) for a in self._arrays].index(id(array)) + 1} ({ArraySpec.of(array)})"
            if id(array) in self._saved:
                raise Wrong(f"it writes between the elements of {place}", spoiled=True)
            offered = any(array is leaf for leaf in leaves(result)) or not isinstance(self._compare, Close)
            if not (offered and self._adopt_scratch(array)):
                hint = "; if it is the output, the reference must write it too" * (result is None and self._returns)
                raise Wrong(f"it changes {place}, which the reference leaves alone{hint}", spoiled=True)

    def _guarded(self, run: Callable) -> tuple[Any, float]:
        guards = Guards(self.on_gpu)
        poisoned = guards.bytes_poisoned()
        with guards.watching(), Stopwatch() as stopwatch:
            result = run(*self.args, **self.kwargs)
        seconds = stopwatch.seconds
        if guards.damaged() or self._guards.damaged():
            raise Wrong("it writes outside an array", spoiled=True)
        return result, max(seconds - (guards.bytes_poisoned() - poisoned) / _POISON_BYTES_A_SECOND, seconds / 10)

    def _changed(self) -> list[Array]:
        return [array for array, first in zip(self._arrays, self.checksums, strict=True) if checksum(array) != first]

    def _outcome(self, result: Any, outputs: list[Array]) -> Any:
        """What `compare` gets: the result, then the arguments written; one of them comes bare."""
        parts = [result] * self._returns + outputs
        return tuple(parts) if len(parts) > 1 else parts[0] if parts else None

    @cached_property
    def _answer(self) -> Answer:
        tolerance = self._compare if isinstance(self._compare, Close) else close()
        return Answer(self.want, tolerance, [ArraySpec.of(array) for array in self._arrays])

    @cached_property
    def _other_answers(self) -> list[Answer]:
        return [self._relative(seed)._answer for seed in _OTHER_SEEDS]

    def _relative(self, seed: int, change: Callable[["Case"], None] = lambda case: None) -> "Case":
        other = Case(self._tunables, self._make, seed, self.on_gpu)
        change(other)
        other.solve(self._reference, self._default)
        return other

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

    def _adopt_scratch(self, array: Array) -> bool:
        """An argument is free to write if the reference's answer does not depend on it."""
        index = [id(a) for a in self._arrays].index(id(array))

        def blank(twin: Case) -> None:
            span(array)[:] = span(twin._arrays[index])  # as it was, or the next variant would find the answer there
            span(twin._arrays[index]).fill(0)

        if self.difference(self._relative(self._seed, blank).want):
            return False
        self._saved[id(array)] = array, copied(array)
        self.checksums[index] = checksum(array)
        return True


def _differs(array: Array, copy: Array) -> bool:
    alike = copied(array)  # in the same layout as the copy
    return not maths_for(array).array_equal(span(alike), span(copy))
