"""The cache that this process has loaded, and what a call does the first time that it is seen."""

import os
import warnings
import weakref
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from cubefarm.backends.device import this_gpu
from cubefarm.calls.spec import equal_sizes
from cubefarm.declare.tunable import Variant
from cubefarm.errors import CacheMiss, TuningWarning
from cubefarm.runtime.dispatch import Candidate, Choice, Dispatch, Tally
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.lookup import Lookup
from cubefarm.runtime.recorder import CannotRecord, Recorder
from cubefarm.store.cache import Cache
from cubejit import MissingToolchain, Unsupported, binaries
from cubejit.cuda import driver

if TYPE_CHECKING:
    from cubefarm.runtime.tunable_set import TunableSet

MAX_ROUTES = 4096  # of one set; past it they are all found again
_MAX_WARNINGS = 1000

overrides: dict[tuple[str, str | None], Variant] = {}  # by set and arguments
aliases: dict[str, str] = {}  # a model, to the one whose entries it takes
_sets: set[weakref.ref] = set()


class Loaded:
    """All that `load` replaces at once. It takes no locks, so no thread or fork can be caught holding one."""

    def __init__(self, cache: Cache, on_miss: str) -> None:
        self.lookup, self.on_miss = Lookup(cache, aliases), on_miss
        self.hits, self.misses = Tally(), Tally()
        self._tuned: dict[tuple, list[Candidate]] = {}  # on a miss: by set, GPU, and arguments or key
        self._tuning: dict[str, object] = {}  # holds the one tuning that may run
        self._recorder: Recorder | None = None
        self._warned: dict[str, object] = {}

    def key(self, tunables: "TunableSet", args: tuple, kwargs: dict[str, Any]) -> str | None:
        needed = tunables.name in self.lookup.cache.sets or self.on_miss == "tune" or os.environ.get("CUBEFARM_RECORD")
        try:
            return tunables.key_text(args, kwargs) if needed else None
        except Exception as error:  # if the call is at fault, its tunable will say so better
            cause = error if isinstance(error, TypeError) else type(error).__name__  # others' texts vary with the call
            self.warn(f"the key of {tunables.name} failed, so no other call's choice serves: {cause}")
            return None

    def tuned_steps(self, tunables: "TunableSet", call: LiveCall, key: str | None) -> list[Candidate]:
        if variant := overrides.get((tunables.name, call.arguments)):
            return [Candidate(variant, tuned=True)]
        steps: list[Candidate] = []
        if tunables.name in self.lookup.cache.sets:
            steps, reason = self.lookup.find(tunables, call.device(), call.arguments, key)
            if reason and call.gpu is None and (tunables.arrays == "numpy" or not call.shapes):
                with suppress(MissingToolchain):  # such a set may have been swept on a GPU, and use one
                    steps = self.lookup.find(tunables, this_gpu(driver.current_gpu()), call.arguments, key)[0]
            if reason and not steps:
                self.warn(f"{tunables.name} runs untuned: {reason}. Sweep again.")
        return steps or next(filter(None, (self._tuned.get(slot) for slot in _slots(tunables, call, key))), [])

    def tune(
        self, tunables: "TunableSet", call: LiveCall, key: str | None, args: tuple, kwargs: dict
    ) -> list[Candidate] | None:
        """None if it cannot tune just now: another thread is at it, or a graph is being captured."""
        slots, turn = _slots(tunables, call, key), object()
        if call.unnameable:  # the object may hold arrays, which would not be copied
            self.warn(f"a call of {tunables.name} could not be tuned: {call.unnameable}")
        if call.unnameable or slots[0] in self._tuned:
            return []
        if call.is_being_captured() or self._tuning.setdefault("by", turn) is not turn:
            return None
        try:
            from cubefarm.runtime.tune_on_miss import tune

            found = [[Candidate(variant, tuned=True)] for variant in tune(tunables, call, args, kwargs) if variant]
        except Exception as error:
            self.warn(f"a call of {tunables.name} could not be tuned: {error}")
            found = [[]]
        finally:
            self._tuning.clear()
        if len(self._tuned) >= 16 * MAX_ROUTES:
            self._tuned.clear()
        self._tuned.update(zip(slots, found, strict=False))  # for the call, and perhaps its key
        return found[0]

    def count_as_miss(self, tunables: "TunableSet", call: LiveCall, key: str | None) -> None:
        self.hits.calls -= 1
        self.misses.calls += 1
        self.record(tunables, call, key)

    def record(self, tunables: "TunableSet", call: LiveCall, key: str | None) -> None:
        if not (path := os.environ.get("CUBEFARM_RECORD")):
            return
        if not self._recorder or self._recorder.path != path:
            self._recorder = Recorder(path)
        try:
            if call.arguments is None:
                raise CannotRecord(call.unnameable)
            self._recorder.record(tunables, call.arguments, key)
        except CannotRecord as error:
            self.warn(f"a call of {tunables.name} cannot be recorded: {error}")

    def warn(self, message: str) -> None:
        first = object()
        if len(self._warned) < _MAX_WARNINGS and self._warned.setdefault(message, first) is first:
            warnings.warn(message, TuningWarning, stacklevel=5)

    def forked(self) -> None:
        self._tuning.clear()


_loaded: Loaded | None = None


def load(path: str | os.PathLike | None, on_miss: str = "default") -> None:
    """Makes a cache serve this process's calls, in place of the last. None loads an empty one."""
    if on_miss not in ("default", "tune", "error"):
        raise ValueError(f'on_miss must be "default", "tune" or "error", not {on_miss!r}')
    global _loaded
    _loaded = Loaded(Cache() if path is None else Cache.read(path), on_miss)
    forget_routes()


def loaded() -> Loaded:
    if _loaded is None:
        load(os.environ.get("CUBEFARM_CACHE") or None)
    assert _loaded
    return _loaded


def register(tunables: "TunableSet") -> None:
    _sets.add(weakref.ref(tunables, _sets.discard))


def live_sets() -> list["TunableSet"]:
    return [tunables for reference in list(_sets) if (tunables := reference())]


def forget_routes() -> None:
    for tunables in live_sets():
        tunables.routes = {}


def peek(tunables: "TunableSet", args: tuple, kwargs: dict[str, Any]) -> Choice:
    state, call = loaded(), LiveCall.of(args, kwargs)
    tuned = state.tuned_steps(tunables, call, state.key(tunables, args, kwargs))
    return _with_defaults(tunables, call, tuned)[0].choice(tunables)


def route(tunables: "TunableSet", seen: tuple, args: tuple, kwargs: dict[str, Any]) -> Dispatch:
    loaded()
    routes, state = tunables.routes, loaded()  # in this order, a racing `load` leaves no old route behind
    call, key = LiveCall.of(args, kwargs), state.key(tunables, args, kwargs)
    # A key or a plan may read an object, which the signature cannot see.
    lasting = call.arguments is not None or (key is None and not any(t.plans for t in tunables.tunables.values()))
    if not (tuned := state.tuned_steps(tunables, call, key)):
        state.record(tunables, call, key)
        if state.on_miss == "error":
            raise CacheMiss(f"no tuned choice for {tunables.name}({call.arguments or '...'}) on {call.device()}")
        if state.on_miss == "tune" and (steps := state.tune(tunables, call, key, args, kwargs)) != []:
            return Dispatch(tunables, _with_defaults(tunables, call, steps or []), state.misses)
    found = Dispatch(tunables, _with_defaults(tunables, call, tuned), state.hits if tuned else state.misses)
    if tuned:
        found.on_untuned = partial(state.count_as_miss, tunables, call, key)
    if lasting:
        if len(routes) >= MAX_ROUTES:
            routes.clear()
        routes[seen] = found
    return found


def _slots(tunables: "TunableSet", call: LiveCall, key: str | None) -> list[tuple]:
    """A choice made here was tried on no call in which other sizes are equal, as a square's are."""
    names = (("call", call.arguments), (equal_sizes(call.shapes), key))
    return [(tunables, call.gpu, kind, name) for kind, name in names if name is not None]


def _with_defaults(tunables: "TunableSet", call: LiveCall, tuned: list[Candidate]) -> list[Candidate]:
    steps: dict[tuple[str, int], Candidate] = {}
    for step in (*tuned, *map(Candidate, tunables.defaults(call.kind))):
        steps.setdefault((step.variant.identity, step.alignment), step)
    if not steps:
        raise Unsupported(f"{tunables.name} has no tunable for {call.kind}")
    return list(steps.values())


def _after_fork() -> None:
    if _loaded:
        _loaded.forked()
    forget_routes()  # the child may have other cores


os.register_at_fork(after_in_child=_after_fork)
binaries.providers.append(lambda program: _loaded.lookup.shipped(program) if _loaded else None)
