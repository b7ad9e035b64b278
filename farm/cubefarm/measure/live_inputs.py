"""The arguments of an application's own call, for tuning on a miss."""

from contextlib import suppress
from typing import Any

import numpy as np

from cubefarm.backends.arrays import is_array, library_for
from cubefarm.backends.arrays.base import is_float
from cubefarm.backends.arrays.describe import aliases_among, strided_arrays
from cubefarm.backends.arrays.memory import alignment_of, placed, span, spec_of
from cubefarm.backends.base import Backend
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Arguments, Call, map_leaves
from cubefarm.declare.declaration import Declaration
from cubefarm.measure import values
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.measure.operands import BIG_BYTES
from cubejit.arrays import Array


class LiveInputs:
    """Copies of the caller's arrays. A big one, such as a KV cache, is copied once for all cases, and keeps its values.

    Integers of 32 bits or more keep their values too: they may be indices, and a wild one would end the application.
    """

    def __init__(self, op: Declaration, backend: Backend, call: Call, arguments: Arguments) -> None:
        self._op, self._call, self._arguments = op, call, arguments
        self._arrays = strided_arrays(arguments)
        self._generated = GeneratedInputs(op, backend)
        self._first_of = {second: first for first, second in reversed(aliases_among(self._arrays))}
        self._big_copies: dict[int, Array] = {}
        self._free = self._free_places()

    def make(self, case: CaseId, seed: int) -> Arguments:
        if case.is_resized:
            return self._generated.make(case, seed)
        rng = np.random.default_rng(seed)
        copies: list[Array] = []

        def copy(leaf: Any) -> Any:
            if is_array(leaf):
                place = len(copies)
                copies.append(
                    copies[self._first_of[place]] if place in self._first_of else self._copy(place, case, rng)
                )
            return copies[-1] if is_array(leaf) else leaf

        return map_leaves(copy, self._arguments)

    def repeats(self, call: Call) -> bool:
        return True

    def free_arrays(self, call: Call) -> list[ArraySpec]:
        return [spec_of(self._arrays[place]) for place in self._free]

    def fixed_arrays(self) -> list[Array]:
        """The caller's arrays whose values no probe changes."""
        return [array for place, array in enumerate(self._arrays) if place not in self._free]

    def _copy(self, place: int, case: CaseId, rng: np.random.Generator) -> Array:
        original = self._arrays[place]
        if place in self._big_copies:
            span(self._big_copies[place])[:] = span(original)
            return self._big_copies[place]
        # The caller's array may be well aligned by luck, but a set with `inputs` may depend on it.
        least = max(library_for(original).alignment, self._op.alignment)
        copy = placed(original, alignment_of(original) if self._op.inputs else min(alignment_of(original), least))
        spec = spec_of(copy)
        if spec.bytes > BIG_BYTES:
            self._big_copies[place] = copy
        elif place in self._free and case.pattern and case.pattern.changes(spec.dtype):
            values.redraw(copy, rng, case.pattern)
        elif case.draw and is_float(spec.dtype):  # fresh values, but still valid ones
            values.rescale(copy, 0.5, 1, case.draw)
        return copy

    def _free_places(self) -> list[int]:
        free: list[int] = []
        if not self._op.inputs or self._call.bytes <= BIG_BYTES:
            with suppress(Exception):  # `inputs` may need hints, and then states them all
                free = self._generated.free_places(self._call)
        specs = self._call.arrays()
        return [place for place in free if specs[place].bytes <= BIG_BYTES and not may_hold_indices(specs[place])]


def may_hold_indices(spec: ArraySpec) -> bool:
    return not is_float(spec.dtype) and spec.itemsize >= 4
