"""Where the arguments of a case come from. In a sweep they are drawn at random, then given to the set's `inputs`."""

from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import cycle
from typing import Any, NamedTuple, Protocol

import numpy as np

from cubefarm.backends import HOST
from cubefarm.backends.arrays import library_named
from cubefarm.backends.arrays.base import ArrayLibrary
from cubefarm.backends.arrays.describe import ON_HOST, strided_arrays
from cubefarm.backends.arrays.memory import checksum, placed
from cubefarm.backends.base import Backend
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Arguments, Call, DTypeSpec, ScalarSpec, map_leaves
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import parameters_of
from cubefarm.measure import values
from cubefarm.measure.translation import lenient
from cubefarm.measure.values import Pattern
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype


class CaseId(NamedTuple):
    """A call, with all else that decides its arguments. Any but the swept call on plain values is a *probe*."""

    call: Call
    draw: int = 0
    pattern: Pattern | None = None
    alignment: int = 0  # if set, each array is moved to memory of its own, with this alignment and no more
    unset_output: int | None = None  # the place of an array that starts as NaN
    is_resized: bool = False  # it is another call of the swept one's key
    uncompared: tuple[int, ...] = ()  # of a voted set: the buffers on which there is no majority

    @property
    def is_probe(self) -> bool:
        return self.has_unusual_values or self.is_resized or bool(self.alignment)

    @property
    def has_unusual_values(self) -> bool:
        return self.pattern is not None or self.unset_output is not None


class InputSource(Protocol):
    def make(self, case: CaseId, seed: int) -> Arguments:
        """With the case's call and pattern."""

    def free_arrays(self, call: Call) -> list[ArraySpec]:
        """Those whose values a probe may choose."""

    def repeats(self, call: Call) -> bool:
        """Whether `make` gives equal values each time."""


class GeneratedInputs:
    """Seeded random arrays, as the set's `inputs` leaves them."""

    def __init__(self, op: Declaration, backend: Backend) -> None:
        self._op, self._backend = op, backend
        self._contents = lru_cache(maxsize=16)(self._contents_around_inputs)
        self._repeats: dict[str, bool] = {}  # by form

    def make(self, case: CaseId, seed: int) -> Arguments:
        rng = np.random.default_rng(seed)
        free = self.free_places(case.call) if case.pattern else ()
        made = self._drawn(case.call, rng, case.pattern, free)
        if case.is_resized:
            for array in strided_arrays(made):
                values.stress_tail(array)
        return self._op.binding.canonical(*self._through_inputs(made, rng))

    def free_arrays(self, call: Call) -> list[ArraySpec]:
        return [call.arrays()[place] for place in self.free_places(call)]

    def free_places(self, call: Call) -> list[int]:
        """An array that `inputs` changes or replaces has its values stated, and is spared."""
        if not self._op.inputs:
            return list(range(len(call.arrays())))
        before, after = self._contents(call)
        return [place for place, content in enumerate(before) if content in after]

    def repeats(self, call: Call) -> bool:
        """`inputs` may have random numbers of its own, so it must leave the arrays of this form alone."""
        if self._op.inputs and call.objects:  # the arrays inside them have no checksums here
            return False
        if self._op.inputs and call.form not in self._repeats:
            before, after = self._contents(call)
            self._repeats[call.form] = before == after
        return self._repeats.get(call.form, True)

    def blank(self, call: Call) -> Arguments:
        """Arrays with no values, whose memory is not touched: enough for a key."""
        args, kwargs = self._made(call, lambda spec, library, kind: library.empty(len(spec.extent()), spec.dtype, kind))
        return self._op.binding.canonical(args, _without_hints(self._op, kwargs))

    def _contents_around_inputs(self, call: Call) -> tuple[list[bytes], list[bytes]]:
        """The checksums of the arrays that `inputs` is given, and of those that it returns."""
        rng = np.random.default_rng(0)
        made = self._drawn(call, rng, None, ())
        before = list(map(checksum, strided_arrays(made)))
        return before, list(map(checksum, strided_arrays(self._through_inputs(made, rng))))

    def _drawn(self, call: Call, rng: np.random.Generator, pattern: Pattern | None, free: Collection[int]) -> Arguments:
        places = iter(range(len(call.arrays())))

        def draw(spec: ArraySpec, library: ArrayLibrary, kind: str) -> Array:
            own_pattern = pattern if next(places) in free else None
            return values.drawn(len(spec.extent()), spec.dtype, library, kind, rng, own_pattern)

        made = self._made(call, draw)
        if pattern:
            for place in free:
                values.peak_at_ends(strided_arrays(made)[place], pattern)
        return made

    def _made(self, call: Call, flat: Callable[[ArraySpec, ArrayLibrary, str], Array]) -> Arguments:
        names = libraries_of(call, self._op, self._backend)
        each_name = cycle(names)
        first_of = {second: first for first, second in reversed(call.aliases)}
        arrays: list[Array] = []

        def make(leaf: Any) -> Any:
            if isinstance(leaf, DTypeSpec):
                return library_named(names[0].removesuffix(ON_HOST)).dtype(leaf.name)
            if isinstance(leaf, ScalarSpec):
                return numpy_dtype(leaf.dtype).type(leaf.value)
            if not isinstance(leaf, ArraySpec):
                return leaf
            name = next(each_name)
            library = library_named(name.removesuffix(ON_HOST))
            array = library.laid_out(flat(leaf, library, HOST if name.endswith(ON_HOST) else self._backend.kind), leaf)
            if len(arrays) in first_of:
                array = arrays[first_of[len(arrays)]]
            elif self._op.alignment > library.alignment:
                array = placed(array, self._op.alignment)
            arrays.append(array)
            return array

        return map_leaves(make, (call.args, call.kwargs))

    def _through_inputs(self, made: Arguments, rng: np.random.Generator) -> Arguments:
        args, kwargs = made
        if not (inputs := self._op.inputs):
            return made
        offered = keywords_for_inputs(inputs, kwargs, rng)
        result = lenient(inputs, self._op, self._backend)(*args, **offered)
        new_args = tuple(result) if isinstance(result, (tuple, list)) else (result,)
        kept, parameters = _without_hints(self._op, kwargs), _parameters(self._op)
        while len(args) < len(new_args) <= len(parameters) and parameters[len(new_args) - 1] in kept:
            kept[parameters[len(new_args) - 1]] = new_args[-1]  # it may be one that only a keyword can pass
            new_args = new_args[:-1]
        return new_args, {name: value for name, value in kept.items() if name not in parameters[: len(new_args)]}


def libraries_of(call: Call, op: Declaration, backend: Backend) -> list[str]:
    """One for all its arrays, or one for each."""
    return (call.library or op.arrays or backend.library).split("/")


def keywords_for_inputs(inputs: Callable, kwargs: dict[str, Any], rng: np.random.Generator | None) -> dict[str, Any]:
    named, takes_any = parameters_of(inputs)
    taken = {name: value for name, value in kwargs.items() if takes_any or name in named}
    return taken | {"rng": rng} if "rng" in named else taken


def _parameters(op: Declaration) -> list[str]:
    return list(parameters_of(next(iter(op.tunables.values())).function)[0])


def _without_hints(op: Declaration, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A keyword that `inputs` takes is a hint, unless it is one of the first tunable's parameters."""
    hints = keywords_for_inputs(op.inputs, kwargs, None).keys() - _parameters(op) if op.inputs else ()
    return {name: value for name, value in kwargs.items() if name not in hints}
