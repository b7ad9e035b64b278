"""on_miss="tune": a search inside the application, on copies of the caller's arrays. Nothing isolates a crash."""

import random
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from cubefarm.backends.arrays.memory import is_float, is_fp8, laid_out, span
from cubefarm.backends.cpu.clock import CpuClock
from cubefarm.backends.cuda.clock import GpuClock
from cubefarm.calls.parse import parse_call
from cubefarm.calls.spec import ArraySpec, map_leaves
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Variant
from cubefarm.measure import sampling
from cubefarm.measure.case import Case
from cubefarm.measure.inputs import make_arguments
from cubefarm.measure.operands import Arguments, Wrong
from cubefarm.measure.probes import ragged_calls
from cubefarm.runtime.live_call import LiveCall
from cubefarm.search import Exploration
from cubejit import Unsupported, arrays, simulator

_FINALISTS, _BATCH, _PERIOD = 4, 4, 61


class Tuned(NamedTuple):
    variant: Variant
    for_key: Variant | None


def tune(tunables: Declaration, call: LiveCall, args: tuple, kwargs: dict[str, Any]) -> Tuned:
    if simulator.architecture:
        raise Unsupported("the simulator is on, and its times mean nothing")
    with nullcontext() if call.gpu is None else import_module("cupy").cuda.Device(call.gpu):
        return _Tuning(tunables, call, partial(_copies, (args, kwargs))).run()


class _Tuning:
    def __init__(self, tunables: Declaration, call: LiveCall, copies: Callable[[int], Arguments]) -> None:
        self._tunables, self._call, self._copies = tunables, call, copies
        self._defaults = tunables.defaults(call.kind)
        self._clock = CpuClock() if call.gpu is None else GpuClock()
        self._case = self._solved(copies, 0)
        self._times: list[tuple[float, Variant]] = []

    def run(self) -> Tuned:
        spaces = {name: self._tunables.tunables[name].space for name, _ in self._defaults}
        exploration, batch = Exploration(spaces, {}, {}), self._defaults
        while batch:
            for variant in batch:
                start = time.perf_counter()
                exploration.tell(*variant, self._trial(variant), time.perf_counter() - start)
            batch = [Variant(*proposal) for proposal in exploration.ask(_BATCH)]
        ranking = [variant for _, variant in sorted(self._times, key=lambda timed: timed[0])]
        if finalists := ranking[:_FINALISTS]:
            runs = list(map(self._tunables.bound, finalists))
            for run in runs:  # makes its plan
                self._case.check(run)
            samplers = [partial(self._clock.sample, run, self._case.operands) for run in runs]
            ranking[:_FINALISTS] = [finalists[index] for index, _ in sampling.final(samplers, None, self._best() or 1)]
        if not (winner := next(filter(self._is_right, ranking), None)):
            raise Unsupported("no variant works")
        general = (variant for variant in ranking if not self._tunables.tunables[variant.tunable].exact)
        best = next((variant for variant in general if variant is winner or self._is_right(variant)), None)
        return Tuned(winner, best if best and self._serves_key(best) else None)

    def _is_right(self, variant: Variant) -> bool:
        with suppress(Exception):
            fresh, run, results = self._solved(self._copies, 1), self._tunables.bound(variant), list[Any]()
            for _ in range(2):
                fresh.check(run, results)
            return True
        return False

    def _trial(self, variant: Variant) -> float | None:
        run, operands = self._tunables.bound(variant), self._case.operands
        try:
            first = self._case.check(run)
            operands.warm_up(run)
            timing = sampling.trial(partial(self._clock.sample, run, operands), first, self._best())
        except Exception as error:
            if not isinstance(error, Wrong) or error.spoiled:
                self._case = self._solved(self._copies, 0)
            return None
        self._times.append((timing.seconds, variant))
        return timing.seconds

    def _serves_key(self, variant: Variant) -> bool:
        """Random indices, or sizes that shrink apart, could crash the application: so no probe has them."""
        if not self._tunables.key:
            return False
        try:
            call, key = parse_call(f"this.call({self._call.arguments})"), self._key(self._case)
        except Exception:  # a call too long to write, or a key that fails
            return False
        if not all(is_float(array.dtype) for array in call.arrays()):
            return False
        passed = False
        for probe in map(parse_call, ragged_calls(call)):
            try:
                case = self._solved(partial(make_arguments, self._tunables, probe, self._call.gpu is not None), 0)
            except Exception:
                continue
            try:
                if self._key(case) == key:
                    passed = case.check(self._tunables.bound(variant)) > 0
            except Unsupported:
                continue
            except Exception:
                return False
        return passed

    def _solved(self, make: Callable[[int], Arguments], seed: int) -> Case:
        case = Case(self._tunables, make, seed, self._call.gpu is not None)
        default = partial(self._tunables.run_untuned, self._call.kind)
        case.solve(self._tunables.reference or default, default)
        case.require_substance()
        return case

    def _key(self, case: Case) -> str | None:
        return self._tunables.key_text(case.operands.args, case.operands.kwargs)

    def _best(self) -> float | None:
        return min((seconds for seconds, _ in self._times), default=None)


def _copies(arguments: Arguments, seed: int) -> Arguments:
    """In the same layouts. A seed other than 0 shrinks the floats unevenly: fresh values, but still valid."""
    made: dict[int, Any] = {}
    factors = random.Random(seed)

    def copy(leaf: Any) -> Any:
        if arrays.library(leaf) and id(leaf) not in made:
            spec = ArraySpec.of(leaf)
            flat = arrays.empty([len(spec.extent())], spec.dtype, like=leaf)
            span(flat)[:] = span(leaf)
            for start in range(_PERIOD) if seed and is_float(spec.dtype) and not is_fp8(spec.dtype) else ():
                flat[start::_PERIOD] = flat[start::_PERIOD] * factors.uniform(0.5, 1)
            made[id(leaf)] = laid_out(flat, spec)
        return made.get(id(leaf), leaf)

    return map_leaves(copy, arguments)
