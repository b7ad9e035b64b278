"""The cache that this process has loaded, and what a call does the first time that it is seen."""

import os
import warnings
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from cubefarm.cache import Cache
from cubefarm.calls import describe, leaves
from cubefarm.device import Device, this_cpu, this_gpu
from cubefarm.errors import CacheMiss, TuningWarning
from cubefarm.production.lookup import Lookup
from cubefarm.production.recorder import CannotRecord, Recorder
from cubefarm.production.route import Choice, Route, Step, Tally
from cubejit import Unsupported, arrays, hooks
from cubejit.cpu import host

if TYPE_CHECKING:
    from cubefarm.tunable_set import TunableSet

MAX_ROUTES = 4096  # of one set; past it they are all found again

sets: "weakref.WeakSet[TunableSet]" = weakref.WeakSet()


class Sighting(NamedTuple):
    """A call as the cache names it."""

    kind: str
    gpu: int | None
    arguments: str | None
    unnameable: str | None  # why there are no arguments

    @classmethod
    def of(cls, args: tuple, kwargs: dict[str, Any]) -> "Sighting":
        gpus = (arrays.gpu_of(leaf) for leaf in leaves((args, kwargs)))
        gpu = next((gpu for gpu in gpus if gpu is not None), None)
        kind = "cpu" if gpu is None else "cuda"
        try:
            return cls(kind, gpu, describe(args, kwargs), None)
        except TypeError as error:
            return cls(kind, gpu, None, str(error))

    def device(self) -> Device:
        return this_cpu(host.available_threads()) if self.gpu is None else this_gpu(self.gpu)


class Loaded:
    """All that `load` replaces at once. It takes no locks, so threads and forks cannot be caught holding one."""

    def __init__(self, cache: Cache, on_miss: str) -> None:
        self.lookup, self.on_miss = Lookup(cache), on_miss
        self.hits, self.misses = Tally(), Tally()
        self._recorder: Recorder | None = None
        self._warned: dict[str, object] = {}

    def tuned_steps(self, tunables: "TunableSet", call: Sighting, key: str | None) -> list[Step]:
        if tunables.name not in self.lookup.cache.sets:
            return []
        steps, reason = self.lookup.find(tunables, call.device(), call.arguments, key)
        if reason:
            self.warn(f"{tunables.name} runs untuned: {reason}. Sweep again.")
        return steps

    def key(self, tunables: "TunableSet", args: tuple, kwargs: dict[str, Any]) -> str | None:
        needed = tunables.name in self.lookup.cache.sets or os.environ.get("CUBEFARM_RECORD")
        return tunables.key_text(args, kwargs) if needed else None

    def record(self, tunables: "TunableSet", call: Sighting, key: str | None) -> None:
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
        if self._warned.setdefault(message, first) is first:
            warnings.warn(message, TuningWarning, stacklevel=5)


_loaded: Loaded | None = None


def load(path: str | os.PathLike | None, on_miss: str = "default") -> None:
    """Makes a cache serve this process's calls, in place of the last. None loads an empty one."""
    if on_miss not in ("default", "error"):
        raise ValueError(f'on_miss must be "default" or "error", not {on_miss!r}')
    global _loaded
    _loaded = Loaded(Cache() if path is None else Cache.read(path), on_miss)
    if path is not None:
        hooks.shipped = _loaded.lookup.shipped
    forget_routes()


def loaded() -> Loaded:
    if _loaded is None:
        load(os.environ.get("CUBEFARM_CACHE") or None)
    assert _loaded
    return _loaded


def forget_routes() -> None:
    for reference in list(sets.data):  # type: ignore[attr-defined]
        if tunables := reference():
            tunables.routes = {}


def peek(tunables: "TunableSet", args: tuple, kwargs: dict[str, Any]) -> Choice:
    state, call = loaded(), Sighting.of(args, kwargs)
    tuned = state.tuned_steps(tunables, call, state.key(tunables, args, kwargs))
    return _with_defaults(tunables, call, tuned)[0].choice(tunables)


def route(tunables: "TunableSet", seen: tuple, args: tuple, kwargs: dict[str, Any]) -> Route:
    loaded()
    routes, state = tunables.routes, loaded()  # in this order, a racing `load` leaves no old route behind
    call, key = Sighting.of(args, kwargs), state.key(tunables, args, kwargs)
    if not (tuned := state.tuned_steps(tunables, call, key)):
        state.record(tunables, call, key)
        if state.on_miss == "error":
            raise CacheMiss(f"no tuned choice for {tunables.name}({call.arguments or '...'}) on {call.device()}")
    found = Route(tunables, _with_defaults(tunables, call, tuned), state.hits if tuned else state.misses)
    if call.arguments is not None or key is None:  # else the key may read what the signature cannot see
        if len(routes) >= MAX_ROUTES:
            routes.clear()
        routes[seen] = found
    return found


def _with_defaults(tunables: "TunableSet", call: Sighting, tuned: list[Step]) -> list[Step]:
    steps: dict[str, Step] = {}
    for step in (*tuned, *map(Step, tunables.defaults(call.kind))):
        steps.setdefault(step.variant.identity, step)
    if not steps:
        raise Unsupported(f"{tunables.name} has no tunable for {call.kind}")
    return list(steps.values())


os.register_at_fork(after_in_child=forget_routes)  # the child may have other cores
