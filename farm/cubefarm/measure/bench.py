"""What a station asks of its timing child. Each method is one short request, which may kill the process."""

import pickle
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from cubefarm.backends.arrays import allocators
from cubefarm.backends.arrays.memory import synchronize
from cubefarm.backends.cpu.clock import CpuClock
from cubefarm.backends.cuda.clock import GpuClock
from cubefarm.backends.device import Device
from cubefarm.calls.parse import parse_call
from cubefarm.calls.signature import signature
from cubefarm.calls.spec import describe, op_in
from cubefarm.compilers.builds import Builds
from cubefarm.declare.project import find_set
from cubefarm.declare.tunable import Variant
from cubefarm.measure import sampling
from cubefarm.measure.case import Case
from cubefarm.measure.inputs import make_arguments
from cubefarm.measure.jobs import CallInfo, CaseId, Launched, NotSolved
from cubefarm.measure.operands import Arguments, Wrong
from cubefarm.measure.sampling import Timing
from cubefarm.runtime.tunable_set import TunableSet
from cubefarm.store.cache import packed_binary
from cubefarm.worker.deadline import Deadline
from cubejit import binaries

_KEPT_CASE_BYTES = {"cpu": 128 << 20, "cuda": 4 << 30}
_KEPT_CASES = 16
_KEPT_RUNS = 16  # more than a final has. A plan may hold a large workspace
_MIN_REPEATS, _MAX_REPEATS, _HELD_RESULTS = 2, 100, 3
_LONG_RUN = 2e-3


class Bench:
    def __init__(self, device: Device, watch: Deadline) -> None:
        self._device, self._on_gpu, self._watch = device, device.kind == "cuda", watch
        self._gpu_clock, self._cpu_clock = GpuClock() if self._on_gpu else None, CpuClock()
        self._cases: dict[CaseId, Case] = {}  # the last used comes last
        self._launchers: set[tuple[str, str]] = set()  # the ops and tunables seen to launch cubejit kernels
        self._timed: dict[tuple, tuple[Timing, float]] = {}  # by call and launches, with the time on the host
        self._warm: set[tuple[CaseId, str]] = set()  # the variants that have run here
        self._runs: dict[tuple[str, tuple, str], Callable] = {}  # the last used comes last
        self.builds = Builds()

    def identify(self) -> Device:
        return self._device

    def provide(self, digest: str, result: object) -> None:
        self.builds.provide(digest, result)

    def key(self, problem: CaseId) -> str | None:
        operands = self._case(problem).operands
        return self._set(problem).key_text(operands.args, operands.kwargs)

    def solve(self, problem: CaseId, oracle: Variant | None, consult_default: bool) -> None:
        """Makes the inputs and the right answer."""
        case, tunables = self._case(problem), self._set(problem)
        try:
            if tunables.reference:
                default = partial(self._consulted, partial(tunables.run_untuned, self._device.kind))
                case.solve(self._limited(tunables.reference), default if consult_default else None)
            elif oracle:
                case.solve(self._limited(self._bound(problem, oracle)))
            case.require_substance()
        except Exception:
            del self._cases[problem]
            raise

    def facts(self, problem: CaseId) -> CallInfo:
        case = self._solved(problem)
        try:
            arguments = describe(case.operands.args, case.operands.kwargs)
        except TypeError:  # `inputs` made objects, so an application's calls can only find this one by its key
            arguments = problem.call
        return CallInfo(arguments, self.key(problem), self._clock(case).caches)

    def time_reference(self, problem: CaseId) -> float | None:
        case, reference = self._solved(problem), self._set(problem).reference
        first = case.solution.seconds
        if not reference or case.solution.writes or first > sampling.SLOW_RUN / 3:
            return first if reference else None
        return sampling.trial(partial(self._sample, reference, case), first, None).seconds

    def trial(self, problem: CaseId, variant: Variant, best: float | None, rehearse: bool) -> tuple[Timing, bool]:
        """Checks and times a variant. Also says whether the time is a twin's."""
        case, run = self._solved(problem), self._bound(problem, variant)
        family = op_in(problem.call), variant.tunable
        launches, host_seconds = self._rehearse(run, case) if rehearse and family in self._launchers else ((), 0.0)
        if launches and (twin := self._timed.get((problem, launches))):
            timing, twin_host_seconds = twin
            if abs(host_seconds - twin_host_seconds) < 0.02 * timing.seconds + 20e-6:
                case.require_intact()
                return timing, True
        with self.builds.tracing(run_launches=True) as launched:
            try:
                first = self._check(problem, variant)
            except Wrong as wrong:
                wrong.launches = family in self._launchers or bool(launched)
                raise
        if launched:
            self._launchers.add(family)
        case.operands.warm_up(self._limited(run))
        # After a rehearsal nothing is left to warm up, and the checked run can stand for a loser's time.
        decisive = first > _LONG_RUN and sampling.is_clear_loser([first], best) if best else first > sampling.SLOW_RUN
        if launches and decisive and not self._on_gpu:
            timing = Timing(first, 0.0)
        else:
            timing = sampling.trial(partial(self._sample, run, case), first, best)
        if launches:
            self._timed[problem, launches] = timing, host_seconds
        return timing, False

    def final(
        self, problem: CaseId, variants: list[Variant], incumbent: int | None, expected: float, allowed: float
    ) -> list[tuple[int, Timing]]:
        case, runs = self._solved(problem), [self._bound(problem, variant) for variant in variants]
        for index, variant in enumerate(variants):
            self._watch.index = index
            if (problem, variant.identity) not in self._warm or self._set(problem).tunables[variant.tunable].plans:
                self._check(problem, variant)
                case.operands.warm_up(self._limited(runs[index]))

        def sample(index: int, placements: Iterator[int], expected: float) -> float:
            self._watch.index = index
            return self._sample(runs[index], case, expected, next(placements))  # the same for all in a round

        samplers = [partial(sample, index, count()) for index in range(len(runs))]
        return sampling.final(samplers, incumbent, expected, allowed)

    def answer(self, problem: CaseId) -> bytes | None:
        case = self._solved(problem)
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            return pickle.dumps((case.operands.checksums, case.want))
        return None

    def difference(self, problem: CaseId, answer: bytes) -> str | None:
        """From another process's `answer`, if that had the same inputs."""
        case, (checksums, want) = self._solved(problem), pickle.loads(answer)
        return case.difference(want) if checksums == case.operands.checksums else None

    def shuffle_heap(self, problem: CaseId) -> None:
        allocators.shuffle_heap()

    def sample(self, problem: CaseId, variant: Variant, expected: float) -> float:
        return self._sample(self._bound(problem, variant), self._solved(problem), expected)

    def verify(self, problem: CaseId, variant: Variant, repeat_seconds: float) -> Launched:
        """Raises unless the variant is right: once, or run after run for about this long."""
        start, results = time.perf_counter(), list[Any]()
        with self.builds.tracing(run_launches=True) as launched:
            # A new plan shows all that it launches. The repeats use the kept one, which was made on other values.
            self._solved(problem).check(self._limited(self._set(problem).bound(variant)), results)
        least = _MIN_REPEATS + self._set(problem).tunables[variant.tunable].plans
        # In turn with other inputs, if they are at hand: a buffer that outlives a run cannot hold both answers.
        first = CaseId(problem.call)
        turns = [first if first in self._cases and self._cases[first].solved else problem, problem]
        held = _HELD_RESULTS if self._cases[problem].bytes < _KEPT_CASE_BYTES[self._device.kind] else 1
        for repeat in range(2, _MAX_REPEATS + 1) if repeat_seconds else ():
            if repeat > least and time.perf_counter() - start > repeat_seconds:
                break
            del results[:-held]
            try:
                self._check(turns[repeat % 2], variant, results)
            except Wrong as wrong:
                raise Wrong(f"it is right at first, but on run {repeat}, {wrong}", wrong.spoiled) from None
        programs = {program.digest: program for program, _ in launched}
        packed = {digest: packed_binary(binaries.binary_for(program)) for digest, program in programs.items()}
        return Launched(packed, any(program.path for program in programs.values()))

    def _rehearse(self, run: Callable, case: Case) -> tuple[tuple, float]:
        """A variant's launches, without running them, and its time on the host. A failure is no outcome."""
        found: tuple[tuple, float] = (), 0.0
        with suppress(Exception):
            for _ in range(2):  # the first loads the binaries
                case.operands.restore()
                with self._watch.running(rehearsal=True), self.builds.tracing(run_launches=False) as launches:
                    start = time.perf_counter()
                    run(*case.operands.args, **case.operands.kwargs)
                    found = tuple(details for _, details in launches), time.perf_counter() - start
        return found

    def _check(self, problem: CaseId, variant: Variant, earlier: list[Any] | None = None) -> float:
        seconds = self._solved(problem).check(self._limited(self._bound(problem, variant)), earlier)
        self._warm.add((problem, variant.identity))
        return seconds

    def _consulted(self, default: Callable, /, *args: object, **kwargs: object) -> object:
        self._watch.index = 1  # tells the station that a crash is not the reference's
        return self._limited(default)(*args, **kwargs)

    def _limited(self, function: Callable) -> Callable:
        def run(*args: object, **kwargs: object) -> object:
            with self._watch.running(), self._watch.imports_aside():
                result = function(*args, **kwargs)
                synchronize(self._on_gpu)
            return result

        return run

    def _sample(self, run: Callable, case: Case, expected: float, placement: int = 0) -> float:
        with self._watch.running(runs=self._clock(case).runs_a_sample):
            return max(self._clock(case).sample(run, case.operands, expected, placement), 1e-9)

    def _clock(self, case: Case) -> GpuClock | CpuClock:
        """With no array on the GPU, the work may all be the host's, which events would not see."""
        return self._gpu_clock if self._gpu_clock and case.operands.has_gpu_arrays else self._cpu_clock

    def _set(self, problem: CaseId) -> TunableSet:
        return find_set(op_in(problem.call))

    def _bound(self, problem: CaseId, variant: Variant) -> Callable:
        """It is kept for like arguments, as in production. So the run that makes its plan is not one that is timed."""
        operands = self._case(problem).operands
        use = problem.call, signature((operands.args, operands.kwargs)), variant.identity
        run = self._runs.pop(use, None) or self._set(problem).bound(variant)
        if len(self._runs) >= _KEPT_RUNS:
            del self._runs[next(iter(self._runs))]
        self._runs[use] = run
        return run

    def _arguments(self, problem: CaseId, seed: int) -> Arguments:
        return make_arguments(self._set(problem), parse_call(problem.call), self._on_gpu, seed, problem.is_probe)

    def _solved(self, problem: CaseId) -> Case:
        if problem not in self._cases or not self._cases[problem].solved:
            raise NotSolved
        return self._case(problem)

    def _case(self, problem: CaseId) -> Case:
        if not (case := self._cases.pop(problem, None)):
            self._make_room(problem.call)
            seed = zlib.crc32(problem.call.encode()) + problem.draw
            case = Case(self._set(problem), partial(self._arguments, problem), seed, self._on_gpu)
        self._cases[problem] = case
        return case

    def _make_room(self, call: str) -> None:
        cases = self._cases
        while (
            len(cases) >= _KEPT_CASES
            or sum(case.bytes for case in cases.values()) > _KEPT_CASE_BYTES[self._device.kind]
        ):
            del cases[next(iter(cases))]
        self._timed = {launch: timed for launch, timed in self._timed.items() if launch[0] in cases}
        self._warm = {used for used in self._warm if used[0] in cases}
        calls = {call, *(problem.call for problem in cases)}
        self._runs = {use: run for use, run in self._runs.items() if use[0] in calls}
