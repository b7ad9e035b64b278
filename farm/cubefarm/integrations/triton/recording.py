"""Records the launches of one attached kernel, with their values and grids."""

import sys
from dataclasses import replace
from functools import cache
from typing import Any

from cubefarm.backends.arrays import arrays_in, is_array
from cubefarm.backends.arrays.buffers import is_plain
from cubefarm.backends.arrays.describe import aliases_among
from cubefarm.calls.recorded import SET_SUFFIX
from cubefarm.calls.spec import leaves, map_leaves
from cubefarm.compilers.triton_kernels import reduce_kernel
from cubefarm.integrations.triton.arguments import as_ordinary
from cubefarm.integrations.triton.grids import RecordedGrid
from cubefarm.integrations.triton.kernel_set import KernelSet
from cubefarm.runtime.recorder import CannotRecord, Recorder
from cubefarm.runtime.resolvers import Query
from cubefarm.store.values import Values
from cubejit import MissingToolchain


class KernelRecording:
    """A sweep needs the kernel itself too, which goes into the folder of values at its first launch."""

    def __init__(self, op: KernelSet) -> None:
        self._op = op
        self._kept_in: str | None = None

    def record(self, query: Query, args: tuple, kwargs: dict[str, Any]) -> bool:
        """False if it must wait for another launch, since a graph is being captured. Raises CannotRecord."""
        recorder, live = query.loaded.recorder(), query.live
        assert recorder
        arrays = arrays_in(dict(sorted(self._op.summary(args, kwargs).items())))
        _require_copyable(arrays, args, kwargs)
        try:
            if arrays and live.backend.is_capturing(arrays[0]):
                return False
        except MissingToolchain as error:
            raise CannotRecord(str(error)) from None
        self._keep_kernel(recorder)
        library = None if live.call.library == self._op.arrays else live.call.library
        call = replace(live.call, library=library, aliases=aliases_among(arrays))
        recorder.record_sparingly(call, lambda values: self._save(values, args, kwargs))
        if not query.loaded.cache.sets:
            _say_what_runs()
        return True

    def _keep_kernel(self, recorder: Recorder) -> None:
        if self._kept_in != recorder.path:
            try:
                content = self._op.pickled()
            except (OSError, SyntaxError, ValueError) as error:
                raise CannotRecord(f"its code cannot be read: {error}") from None
            recorder.keep(self._op.name + SET_SUFFIX, content)
            self._kept_in = recorder.path

    def _save(self, values: Values, args: tuple, kwargs: dict[str, Any]) -> str:
        configs = list(self._op.offered(args, kwargs).values())
        grid = RecordedGrid.of(self._op.tuner, configs, args, kwargs)
        args, kwargs = map_leaves(as_ordinary, (args, kwargs))
        return values.save(args, kwargs | {"grid": grid}, reduce_kernel)


@cache
def _say_what_runs() -> None:
    print("cubefarm: while recording, each Triton kernel runs its first config, unverified", file=sys.stderr)


def _require_copyable(arrays: list, args: tuple, kwargs: dict[str, Any]) -> None:
    """The address in any other object would mean nothing to a sweep."""
    others = [
        leaf
        for leaf in leaves((args, kwargs))
        if hasattr(leaf, "data_ptr") and not is_array(leaf) and not is_array(getattr(leaf, "base", None))
    ]
    for value in (*others, *(array for array in arrays if not is_plain(array))):
        raise CannotRecord(f"a {type(value).__name__} of {getattr(value, 'dtype', 'bytes')} cannot be copied")
