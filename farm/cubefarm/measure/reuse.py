"""Checks that a variant keeps nothing from one run to the next: run after run, on refilled buffers, in two threads."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from itertools import count
from types import FrameType
from typing import Any

from cubefarm.backends.arrays.describe import describe
from cubefarm.backends.arrays.memory import checksum, copied, differs, is_on_host, overlap, overwrite, span
from cubefarm.calls.spec import map_leaves
from cubefarm.compilers import imported_compilers
from cubefarm.measure.answer import arrays_of
from cubefarm.measure.case import Case
from cubefarm.measure.operands import Wrong
from cubefarm.measure.process_state import state_kept

_LEAST_RUNS, _MOST_RUNS, _HELD_RESULTS = 3, 100, 3
_THREAD_SECONDS, _MOST_THREAD_RUNS, _THREAD_BYTES = 0.002, 32, 32 << 20
_PAUSE_SECONDS, _LOCKSTEP_LINES, _LOCKSTEP_SECONDS = 20e-6, 60, 0.1


def check_repeatedly(case: Case, variant: Callable, seconds: float, earlier: list[Any]) -> None:
    """In turn on two sets of inputs, since a buffer that outlives a run cannot hold both answers.

    `earlier` has the variant's results so far, as a caller might hold them.
    """
    end = time.perf_counter() + seconds
    held = _HELD_RESULTS if case.bytes < case.backend.kept_bytes else 1
    for number in range(len(earlier) + 1, _MOST_RUNS + 1):
        if number > _LEAST_RUNS and time.perf_counter() > end:
            return
        turn = case.sibling if number % 2 else case
        try:
            result = turn.check(variant).result
            if (reused := _reused(turn, result, earlier[-held:])) and not _may_reuse(case, reused):
                raise Wrong("it returns the memory of an earlier result, which its caller may still hold")
        except Wrong as wrong:
            message = f"it is right at first, but on run {number}, {wrong}"
            raise Wrong(message, wrong.needs_restart, is_certain=True) from None
        earlier[:] = [*earlier[-held:], result]


def check_refilled(case: Case, variant: Callable) -> None:
    """The arrays that it has just seen get the sibling's values, as weights do in an update."""
    ours, theirs = case.operands, case.sibling.operands
    call = describe("", ours.args, ours.kwargs)
    if call.objects or call != describe("", theirs.args, theirs.kwargs):
        return
    case.check(variant)
    with ours.undone():
        for array, other in zip(ours.arrays, theirs.arrays, strict=True):
            overwrite(array, span(other))
        result = ours.guarded(variant).result
        difference = case.sibling.difference(case.solution.outcome(result, ours))
    if difference:
        raise Wrong(f"when the same arrays hold new values, {difference}", is_certain=True)


def check_in_threads(case: Case, variant: Callable) -> None:
    """Two threads run it at once, each on inputs of its own."""
    cases = case, case.sibling
    if not all(compiler.is_thread_safe() for compiler in imported_compilers()):
        return
    if any(
        overlap(case.operands.arrays[place], case.sibling.operands.arrays[place]) for place in case.solution.outputs
    ):
        return
    runs = max(1, min(_MOST_THREAD_RUNS, _THREAD_BYTES // max(case.bytes, 1)))
    barrier = threading.Barrier(len(cases))
    with state_kept(), ThreadPoolExecutor(len(cases)) as pool:
        # They use this thread's device and stream, on which their inputs were written.
        on_device = next((array for array in case.operands.arrays if not is_on_host(array)), None)
        futures = [
            pool.submit(_run_beside_another, each, variant, runs, barrier, case.backend.working_on(on_device))
            for each in cases
        ]
        while not all(future.done() for future in futures):
            time.sleep(_PAUSE_SECONDS)  # on one core, each time this thread wakes, the other two may change places
    for each, future in zip(cases, futures, strict=True):
        each.operands.restore()
        distinct = {
            b"".join(map(checksum, arrays_of(outcome))) or repr(outcome): outcome for outcome in future.result()
        }
        for outcome in distinct.values():
            if difference := each.difference(outcome):
                raise Wrong(f"when two threads run it at once, {difference}", is_certain=True)


def _run_beside_another(
    case: Case, variant: Callable, runs: int, barrier: threading.Barrier, place: AbstractContextManager
) -> list[Any]:
    operands = case.operands
    outcomes: list[Any] = []
    with suppress(threading.BrokenBarrierError):  # the other may pass it, end, and break it before this one wakes
        barrier.wait()
    with place:
        end = 0.0
        while len(outcomes) < runs and (not end or time.perf_counter() < end):
            operands.restore()
            sys.settrace(None if outcomes else _in_lockstep(barrier))
            try:
                result = variant(*operands.args, **operands.kwargs)
            finally:
                sys.settrace(None)
                barrier.abort()
            outcomes.append(map_leaves(copied, case.solution.outcome(result, operands)))
            end = end or time.perf_counter() + _THREAD_SECONDS
        case.backend.synchronize()
    return outcomes


def _in_lockstep(barrier: threading.Barrier) -> Callable:
    """A trace function under which two threads run their first lines together, until one ends or waits for a lock."""
    lines = count()

    def trace(frame: FrameType, event: str, argument: Any) -> Callable | None:
        if event == "call" and _is_library_code(frame):
            return None
        if next(lines) > _LOCKSTEP_LINES:
            sys.settrace(None)
            return None
        with suppress(threading.BrokenBarrierError):
            barrier.wait(_LOCKSTEP_SECONDS)
        return trace

    return trace


def _is_library_code(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("cubefarm", "cubejit", "numpy", "contextlib")


def _reused(case: Case, result: Any, earlier: list[Any]) -> set[int]:
    """Which of a result's arrays lie in an earlier result, and in no argument."""
    return {
        index
        for index, array in enumerate(arrays_of(result))
        if any(overlap(array, held) for held in arrays_of(earlier))
        and not any(overlap(array, given) for given in case.operands.arrays)
    }


def _may_reuse(case: Case, indices: set[int]) -> bool:
    """Where the reference reuses memory too, or the answer is always the same."""
    with case.operands.undone():
        first = case.operands.guarded(case.reference).result
        second = case.operands.guarded(case.reference).result
    pairs = zip(arrays_of(case.want), arrays_of(case.sibling.want), strict=False)
    constant = {index for index, pair in enumerate(pairs) if not differs(*pair)}
    return indices <= constant | _reused(case, second, [first]) or not case.difference(case.sibling.want)
