"""Runs the variants that a call tries, in order."""

from collections.abc import Callable
from subprocess import SubprocessError
from typing import Any, Protocol

from cubefarm.backends.arrays import library_for
from cubefarm.backends.arrays.dense_results import made_dense, with_dense_results
from cubefarm.backends.arrays.describe import strided_arrays
from cubefarm.backends.arrays.memory import copied, spec_of
from cubefarm.declare.binding import Respelling
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Planned, Variant
from cubefarm.runtime.candidate import Candidate, Source
from cubefarm.runtime.conditions import Guard, guard_for
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.usage import Counter
from cubejit import CompileError, MissingToolchain, Unsupported
from cubejit.cpu import host

READ_ONLY = "it failed on a read-only array"
_MOST_SAVED_BYTES = 1 << 20
_BUILD_ERRORS = (CompileError, MissingToolchain, ImportError, OSError, SubprocessError)


class Listener(Protocol):
    """Hears what a dispatch finds out only by running."""

    def fell_to_untuned(self, reason: str, args: tuple, kwargs: dict[str, Any]) -> None: ...

    def failed(self, candidate: Candidate, error: Exception) -> None: ...


class _Step:
    """A candidate, made ready for one signature."""

    def __init__(self, op: Declaration, live: LiveCall, candidate: Candidate, args: tuple, kwargs: dict) -> None:
        self.candidate = candidate
        self.is_default = candidate.source is Source.DEFAULT or op.is_default(candidate.variant, live.backend.kind)
        self.needs_dense_results = candidate.dense_results and not self.is_default
        self.has_run = False
        self.has_refused = False
        self._respell = None if self.is_default else live.respell  # a default is called as with no cache
        self._function = op.bound(candidate.variant)
        self.run = self._wrapped(self._function)
        self.guard = None if self.is_default else guard_of(candidate, live, args, kwargs)

    def settle(self, is_known_dense: bool) -> None:
        """After its first run, calls go straight to its plan, and then to a copy if its result needs one."""
        run = self._wrapped(self._function.run if isinstance(self._function, Planned) else self._function)
        self.run = with_dense_results(run) if self.needs_dense_results and not is_known_dense else run
        self.has_run = True

    def refuse_from_now_on(self, reason: str) -> None:
        self.has_run = True
        self.has_refused = True
        self.guard = lambda args, kwargs: reason

    def excuses_failure(self, args: tuple, kwargs: dict[str, Any]) -> bool:
        """A choice was verified on writable arrays, and some bindings, such as Cython's, take no others."""
        if self.is_default or self.candidate.source is Source.OVERRIDE or self.candidate.updated:
            return False
        return any(library_for(array).is_read_only(array) for array in strided_arrays((args, kwargs)))

    def updated_arrays(self, args: tuple, kwargs: dict[str, Any]) -> list:
        if not self.candidate.updated:
            return []
        arrays = strided_arrays(self._respell(args, kwargs) if self._respell else (args, kwargs))
        return [arrays[place] for place in self.candidate.updated]

    def _wrapped(self, function: Callable) -> Callable:
        if self.candidate.threads:
            function = _on_fewer_threads(function, self.candidate.threads)
        return _respelt(function, self._respell) if self._respell else function


class Dispatch:
    """What calls with one signature do. Once the first variant in play has run, `guard` and `run` are its own."""

    __slots__ = ("_candidates", "_listener", "_live", "_op", "_passed_over", "_steps", "counter", "guard", "run")

    def __init__(
        self, op: Declaration, live: LiveCall, candidates: list[Candidate], counter: Counter, listener: Listener
    ) -> None:
        """The set's defaults come after the `candidates`."""
        self._op, self._live, self._candidates, self._listener = op, live, candidates, listener
        self._steps: dict[int, _Step] = {}
        self._passed_over: list[str] = []  # why the first steps, all predicted, are no longer tried
        self.counter = counter
        self.guard: Guard | None = lambda args, kwargs: "nothing has run yet"
        self.run: Callable

    def run_in_turn(self, args: tuple, kwargs: dict[str, Any], reasons: list[str]) -> Any:
        """`reasons` are why the first variants have refused the call."""
        failures: list[tuple[_Step, Exception]] = []
        reasons = list(self._passed_over) or reasons
        while step := self._step(len(reasons), args, kwargs):
            if (
                reasons
                and self._steps[len(reasons) - 1].candidate.source.is_tuned
                and not step.candidate.source.is_tuned
            ):
                self._listener.fell_to_untuned(f"{self._steps[0].candidate.variant}: {reasons[0]}", args, kwargs)
            if step.guard and (reason := step.guard(args, kwargs)):
                reasons.append(reason)
                continue
            try:
                result = step.run(*args, **kwargs) if step.has_run else self._first_run(step, args, kwargs)
            except Unsupported as refusal:
                reasons.append(str(refusal))
                step.has_refused = True
            except _Recovered as failure:
                failures.append((step, failure.error))
                reasons.append(f"it failed: {type(failure.error).__name__}")
            except Exception:
                if not step.excuses_failure(args, kwargs):
                    raise
                reasons.append(READ_ONLY)
            else:
                for failed, error in failures:  # the call itself was fine, so they are at fault
                    failed.refuse_from_now_on(f"it failed: {type(error).__name__}")
                    self._listener.failed(failed.candidate, error)
                self._pass_over(reasons)
                return result
            finally:
                if (first := self._steps[len(self._passed_over)]).has_run:
                    self.run, self.guard = first.run, first.guard
        lines = "".join(f"\n  {self._steps[place].candidate.variant}: {why}" for place, why in enumerate(reasons))
        raise Unsupported(f"no tunable of {self._op.name} accepts this call:{lines}")

    def excuses_failure(self, args: tuple, kwargs: dict[str, Any]) -> bool:
        """Whether the next variant may have a call on which `run` has raised."""
        return self._steps[len(self._passed_over)].excuses_failure(args, kwargs)

    def _pass_over(self, reasons: list[str]) -> None:
        """A model may favour many variants that refuse a call. Asking them each time would cost more than it wins."""
        for place in range(len(self._passed_over), len(reasons)):
            step = self._steps[place]
            if step.candidate.source is not Source.PREDICTED or not step.has_refused:
                break
            self._passed_over = reasons[: place + 1]

    def _step(self, place: int, args: tuple, kwargs: dict[str, Any]) -> _Step | None:
        if place not in self._steps:
            if not (candidate := nth_candidate(self._op, self._live, self._candidates, place)):
                return None
            self._steps.setdefault(place, _Step(self._op, self._live, candidate, args, kwargs))
        return self._steps[place]

    def _first_run(self, step: _Step, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Here a choice meets this machine's compilers and libraries. If it fails harmlessly, the next one runs."""
        updated = step.updated_arrays(args, kwargs)
        can_save = sum(spec_of(array).bytes for array in updated) <= _MOST_SAVED_BYTES
        if updated and self._live.backend.is_capturing(updated[0]):
            can_save = False
        saved = list(map(copied, updated)) if can_save else []
        try:
            result = step.run(*args, **kwargs)
        except Unsupported:
            step.settle(is_known_dense=False)
            raise
        except Exception as error:
            if step.excuses_failure(args, kwargs) and not isinstance(error, _BUILD_ERRORS):
                raise  # it is not broken for other calls
            has_launched_nothing = isinstance(error, _BUILD_ERRORS) and step.candidate.programs <= 1
            if step.is_default or step.candidate.source is Source.OVERRIDE or not (can_save or has_launched_nothing):
                raise
            for array, before in zip(updated, saved, strict=False):
                library_for(array).assign(array, before)
            raise _Recovered(error) from None
        served = made_dense(result) if step.needs_dense_results else result
        step.settle(is_known_dense=served is result)
        return served


class _Recovered(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


def nth_candidate(op: Declaration, live: LiveCall, candidates: list[Candidate], place: int) -> Candidate | None:
    """A default's config is read only when its turn comes, since a huge space may take long to give one."""
    if place < len(candidates):
        return candidates[place]
    tunables = op.tunables_for(live.backend.kind)
    if not tunables and not candidates:
        raise Unsupported(f"{op.name} has no tunable for {live.backend.kind}")
    if any(op.is_default(candidate.variant, live.backend.kind) for candidate in candidates):
        tunables = tunables[1:]
    if place - len(candidates) >= len(tunables):
        return None
    tunable = tunables[place - len(candidates)]
    return Candidate(Variant(tunable.name, tunable.default), Source.DEFAULT)


def guard_of(candidate: Candidate, live: LiveCall, args: tuple, kwargs: dict[str, Any]) -> Guard | None:
    """For arguments as the caller spells them."""
    if not (respell := live.respell):
        return guard_for(candidate, args, kwargs)
    guard = guard_for(candidate, *respell(args, kwargs))
    return guard and (lambda args, kwargs: guard(*respell(args, kwargs)))


def _respelt(function: Callable, respell: Respelling) -> Callable:
    def run(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = respell(args, kwargs)
        return function(*args, **kwargs)

    return run


def _on_fewer_threads(function: Callable, threads: int) -> Callable:
    limit, restore = host.thread_limit.set, host.thread_limit.reset

    def run(*args: Any, **kwargs: Any) -> Any:
        token = limit(threads)
        try:
            return function(*args, **kwargs)
        finally:
            restore(token)

    return run
