"""The cache that this process has loaded, and the sets that it serves."""

import os
import sys
import warnings
import weakref
from collections import defaultdict

from cubefarm.compilers import COMPILERS
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Variant
from cubefarm.errors import BadInput, TuningWarning
from cubefarm.runtime.dispatch import Dispatch
from cubefarm.runtime.lookup import SetIndex
from cubefarm.runtime.prediction import Predictor
from cubefarm.runtime.recorder import Recorder
from cubefarm.runtime.usage import Usage
from cubefarm.store.cache import Cache
from cubejit.program import Binary

_MAX_WARNINGS = 1000

# These two outlast `load`.
overrides: dict[tuple[str, str], Variant] = {}  # by set and arguments
aliases: dict[str, str] = {}  # a model, to the one whose entries it takes

_sets: set[weakref.ref] = set()


class ServedSet(Declaration):
    """A set with its table of dispatches, which is replaced whenever a look-up could give another answer."""

    dispatches: dict[tuple, Dispatch]  # by signature

    def _changed(self) -> None:
        super()._changed()
        self.dispatches = {}
        _sets.add(weakref.ref(self, _sets.discard))
        if _loaded:
            _loaded.forget_index(self)
            _loaded.forget_tuning(self)


class LoadedCache:
    """All that `load` replaces at once. It takes no locks, so no thread or fork can be caught holding one."""

    def __init__(self, cache: Cache, on_miss: str) -> None:
        self.cache, self.on_miss = cache, on_miss
        self.usage: dict[str, Usage] = defaultdict(Usage)  # by set
        self.broken: set[tuple[str, str, bool]] = set()  # by set and variant; and whether even on its own swept call
        self.tuned_here: weakref.WeakKeyDictionary[Declaration, SetIndex] = weakref.WeakKeyDictionary()
        self.tuning: dict[str, object] = {}  # holds the one tuning on a miss that may run
        self.tuning_attempts: dict[tuple, int] = {}
        self._indexes: weakref.WeakKeyDictionary[Declaration, SetIndex] = weakref.WeakKeyDictionary()
        self._predictors: weakref.WeakKeyDictionary[Declaration, Predictor] = weakref.WeakKeyDictionary()
        self._binaries: dict[str, str] = {}  # of the choices handed out, by program
        self._recorder: Recorder | None = None
        self._warned: dict[str, object] = {}

    def indexes(self, op: Declaration) -> list[SetIndex]:
        """Of the cache's entries for this set, then of those that were made on a miss."""
        if op.name in self.cache.sets and op not in self._indexes:
            self._indexes[op] = SetIndex(op, self.cache.rows(op.name), aliases, self._binaries, self.warn)
        return [index for index in (self._indexes.get(op), self.tuned_here.get(op)) if index]

    def predictor(self, op: Declaration) -> Predictor | None:
        if op.name not in self.cache.models or op.name not in self.cache.sets:
            return None
        return self._predictors.get(op) or self._predictors.setdefault(op, Predictor(self.cache, self.indexes(op)[0]))

    def forget_index(self, op: Declaration) -> None:
        self._predictors.pop(op, None)
        self._indexes.pop(op, None)

    def forget_tuning(self, op: Declaration) -> None:
        """What was tuned on a miss has no fingerprints, and so ends with the tunables that it describes."""
        if self.tuned_here.pop(op, None):
            self.tuning_attempts.clear()

    def shipped(self, program: str) -> Binary | None:
        if program not in self._binaries:
            return None
        try:
            return self.cache.binary(self._binaries[program])
        except BadInput as error:
            self.warn(f"{error}. Its binaries are compiled here instead.")
            return None

    def recorder(self) -> Recorder | None:
        """The variable is read each time, so that a program may set it once it has started."""
        if not (path := os.environ.get("CUBEFARM_RECORD")):
            return None
        if not self._recorder or self._recorder.path != path:
            self._recorder = Recorder(path)
        return self._recorder

    def warn(self, message: str) -> None:
        """Once, from the line of the application that called into cubefarm."""
        first = object()
        if len(self._warned) < _MAX_WARNINGS and self._warned.setdefault(message, first) is first:
            level, frame = 1, sys._getframe()
            while frame.f_back and frame.f_globals.get("__name__", "").startswith("cubefarm."):
                level, frame = level + 1, frame.f_back
            warnings.warn(message, TuningWarning, stacklevel=level)


_loaded: LoadedCache | None = None


def load(path: str | os.PathLike | None, on_miss: str = "default") -> None:
    """Makes a cache serve this process's calls, in place of the last. None loads an empty one."""
    if on_miss not in ("default", "tune", "error"):
        raise ValueError(f'on_miss must be "default", "tune" or "error", not {on_miss!r}')
    cache = Cache() if path is None else Cache.read(path)
    for op in live_sets():
        if op.name in cache.sets:
            op.forget_fingerprints()
    _install(LoadedCache(cache, on_miss))


def loaded() -> LoadedCache:
    """Until `load` is called, that of CUBEFARM_CACHE. An application survives that file, whatever it holds."""
    if _loaded:
        return _loaded
    try:
        path = os.environ.get("CUBEFARM_CACHE")
        return _install(LoadedCache(Cache.read(path) if path else Cache(), "default"))
    except BadInput as error:
        state = _install(LoadedCache(Cache(), "default"))
        state.warn(f"CUBEFARM_CACHE is not used, and all calls run untuned: {error}")
        return state


def live_sets() -> list[ServedSet]:
    return [op for reference in list(_sets) if (op := reference())]


def forget_dispatches() -> None:
    for op in live_sets():
        op.dispatches = {}
        if _loaded:
            _loaded.forget_index(op)


def _install(state: LoadedCache) -> LoadedCache:
    global _loaded
    _loaded = state
    forget_dispatches()
    return state


def _shipped(program: str) -> Binary | None:
    return _loaded.shipped(program) if _loaded else None


def _after_fork() -> None:
    if _loaded:
        _loaded.tuning.clear()
    forget_dispatches()  # the child may have other cores


os.register_at_fork(after_in_child=_after_fork)
for _compiler in COMPILERS:
    _compiler.serve(_shipped)
