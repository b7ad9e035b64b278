"""The steps of measuring, as they run in the process that times. Each is short, and may kill that process."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count

from cubefarm.backends.arrays import allocators
from cubefarm.backends.arrays.dense_results import is_dense, with_dense_results
from cubefarm.backends.arrays.describe import aliases_among
from cubefarm.backends.arrays.memory import alignment_of, overlap, packed, unpacked
from cubefarm.backends.base import Backend
from cubefarm.backends.cpu.neighbours import NeighbourWatch
from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call, map_leaves
from cubefarm.compilers.builds import Builds, Trace
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.project import explained
from cubefarm.declare.self_timing import reported_times
from cubefarm.declare.tunable import Variant
from cubefarm.declare.voted import VotedSet
from cubefarm.measure import reuse, sampling
from cubefarm.measure.case import Case
from cubefarm.measure.case_store import CaseStore
from cubefarm.measure.findings import CallInfo, Identity, Ranked, Sharing, Trial, Verified
from cubefarm.measure.inputs import CaseId, GeneratedInputs, InputSource
from cubefarm.measure.monitor import Monitor
from cubefarm.measure.operands import Run
from cubefarm.measure.probes import Move, ProbeFinder
from cubefarm.measure.sampling import Timing
from cubefarm.measure.solution import is_pure_output
from cubefarm.measure.voted_case import VotedCase
from cubefarm.store.cache import packed_binary
from cubefarm.store.codec import LARGEST_NUMBER
from cubefarm.store.outcomes import Metrics

_LEAST_LOSING_RUN = 2e-3  # a shorter one's checked run says too little
_MOST_OF_A_RUN = 0.95
_LEAST_RUN = 20e-6  # that a checked run can show
_LEAST_SECONDS = 1e-9


class NotSolved(Exception):
    """A case's right answer must be made first: in a request of its own, so that no variant gets the blame."""


class Bench:
    """Runs steps on cases. Every public method but `forget` is a step, for `Session.run`."""

    def __init__(
        self,
        backend: Backend,
        device: Device,
        find: Callable[[Call], tuple[Declaration, InputSource]],
        monitor: Monitor,
        kept_bytes: int,
    ) -> None:
        """`find` gives a call's set, and the source of its arguments."""
        self.backend, self.device, self.monitor, self._find = backend, device, monitor, find
        self.builds = Builds()
        self._cases = CaseStore(self._new_case, kept_bytes)

    def forget(self) -> None:
        self._cases.clear()
        allocators.free_spares()
        self.backend.release_memory()

    def identify(self, case_id: CaseId) -> Identity:
        case = self._cases.case(case_id)
        return Identity(case.described(), case.op.key_text(case.operands.args, case.operands.kwargs))

    def solve(self, case_id: CaseId, stand_in: Variant | None, consult_default: bool) -> None:
        """Makes the inputs and the right answer. With no reference, a variant stands in for one."""
        case = self._cases.case(case_id)
        try:
            if case.op.reference:
                default = self._limited(partial(case.op.run_untuned, self.backend.kind))
                case.solve(self._limited(case.op.reference, is_reference=True), default if consult_default else None)
            elif stand_in:
                case.solve(self._limited(self._cases.bound(case, stand_in), is_reference=True))
            case.require_substance()
        except Exception:
            self._cases.forget(case_id)
            raise

    def info(self, case_id: CaseId) -> CallInfo:
        case = self._solved(case_id)
        arrays = case.operands.arrays
        call, key = self.identify(case_id)
        return CallInfo(
            call=call,
            key=key,
            device=self.device,
            caches=self.backend.clock(arrays).caches,
            reference_seconds=case.solution.seconds,
            outputs=tuple(case.operands.listed(case.solution.outputs)),
            free_arrays=self._find(case_id.call)[1].free_arrays(case_id.call),
            aliases=aliases_among(case.given_arrays),
            has_overlap=any(overlap(one, other) for place, one in enumerate(arrays) for other in arrays[:place]),
            least_alignment=max(case.op.alignment, self.backend.least_probed_alignment),
            is_voted=isinstance(case, VotedCase),
            dense_results=case.solution.is_dense,
            any_shape=case.op.any_shape,
        )

    # Voting

    def is_voted(self, case_id: CaseId) -> bool:
        return isinstance(self._find(case_id.call)[0], VotedSet)

    def survey(self, case_id: CaseId) -> tuple[list[Variant], list[str], dict[str, str]]:
        """The call's own space, the names of its buffers, and the fingerprints of the code as it is on this machine."""
        case = self._voted(case_id)
        fingerprints = {name: case.op.fingerprint(name) for name in case.op.tunables}
        return case.op.variants_for(case.operands.args, case.operands.kwargs), case.names(), fingerprints

    def ballot(self, case_id: CaseId, variant: Variant, leaders: list[Variant]) -> dict[str, list[int]]:
        case = self._voted(case_id)
        functions = {each.identity: self._limited(self._cases.bound(case, each)) for each in leaders}
        return case.ballot(variant.identity, self._limited(self._cases.bound(case, variant)), functions)

    # Timing

    def trial(self, case_id: CaseId, variant: Variant, best: float | None) -> Trial:
        """Checks and times a variant."""
        case = self._solved(case_id)
        function, start = self._cases.bound(case, variant), time.perf_counter()
        with self.builds.tracing() as trace:
            checked = case.check(self._limited(function))
        function = self._as_served(case, variant, checked)
        resources = None if self.backend.runs_on_cores else trace.resources()
        if checked.reported_seconds is not None:
            first = max(checked.reported_seconds, _LEAST_SECONDS)
            if checked.seconds > sampling.SLOW_RUN:
                return Trial(Timing(first, 0.0), checked.seconds, resources)
            return Trial(sampling.trial(partial(self._sample, function, case), first, best), checked.seconds, resources)
        seconds = checked.seconds
        if trace.loaded_at and self.backend.runs_on_cores and is_dense(checked.result):
            # From its last new launch on, the checked run had nothing to warm up. What came before may be real work.
            seconds = max(seconds - (trace.loaded_at - start), _LEAST_RUN)
            has_lost = seconds > _LEAST_LOSING_RUN and sampling.is_clear_loser([seconds], best)
            if has_lost or seconds > max(sampling.SLOW_RUN, _MOST_OF_A_RUN * checked.seconds):
                return Trial(Timing(seconds, 0.0), 0.0)
        case.operands.warm_up(self._limited(function))
        return Trial(sampling.trial(partial(self._sample, function, case), seconds, best), 0.0, resources)

    def rank(
        self,
        case_id: CaseId,
        variants: list[Variant],
        incumbent: int | None,
        expected: float,
        allowed: float,
        watches_neighbours: bool,
    ) -> Ranked:
        """The final: see `sampling.final`."""
        case = self._solved(case_id)
        functions = [self._cases.bound(case, variant) for variant in variants]
        for index, function in enumerate(functions):
            self.monitor.finalist = index
            if variants[index].identity not in case.timed or case.op.tunables[variants[index].tunable].plans:
                functions[index] = self._as_served(case, variants[index], case.check(self._limited(function)))
                case.operands.warm_up(self._limited(function))

        def sample(index: int, placements: Iterator[int], expected: float) -> float:
            self.monitor.finalist = index
            return self._sample(functions[index], case, expected, next(placements))  # the same for all in a round

        samplers = [partial(sample, index, count()) for index in range(len(functions))]
        watch = NeighbourWatch() if watches_neighbours else None
        places = sampling.final(samplers, incumbent, expected, allowed)
        return Ranked(places, bool(watch and watch.saw_one()))

    def sample(self, case_id: CaseId, variant: Variant, expected: float) -> float:
        case = self._solved(case_id)
        return self._sample(self._cases.bound(case, variant), case, expected)

    def time_reference(self, case_id: CaseId) -> float | None:
        case = self._solved(case_id)
        if not (reference := case.op.reference):
            return None
        first = case.solution.seconds
        if case.is_translated or (
            self.backend.runs_on_cores and (case.solution.writes or first > sampling.SLOW_RUN / 3)
        ):
            return first  # on an accelerator a first run mostly compiles, and so is never used
        with case.operands.undone():
            return sampling.trial(partial(self._sample, reference, case, is_reference=True), first, None).seconds

    def metrics(self, case_id: CaseId, times: list[float]) -> tuple[dict[float, Metrics], list[str]]:
        """The set's, for runs of these seconds, and a note on each one that failed."""
        case = self._solved(case_id)
        operands = case.operands
        operands.restore()
        figures: dict[float, Metrics] = {seconds: dict.fromkeys(case.op.metrics) for seconds in times}
        notes = []
        for name, metric in case.op.metrics.items():
            try:
                for seconds in figures:
                    with self.monitor.running(is_reference=True):
                        value = float(metric(seconds, *operands.args, **operands.kwargs))
                    figures[seconds][name] = value if abs(value) < LARGEST_NUMBER else None
            except Exception as error:
                notes.append(f"metric {name} is left out, since it raised {explained(error)}")
        return figures, notes

    def shuffle_heap(self, case_id: CaseId) -> None:
        allocators.shuffle_heap()

    def first_to_use_threads(self, case_id: CaseId, variants: list[Variant]) -> int | None:
        case = self._solved(case_id)
        operands = case.operands
        runs = [partial(case.op.bound(variant), *operands.args, **operands.kwargs) for variant in variants]
        allocators.free_spares()  # the backend may fork, and a page that a fork has shared is slow to use again
        with self.monitor.running(runs=2 * len(runs)):
            return self.backend.first_to_use_threads(runs)

    # Verifying. Each of these raises unless the variant is right.

    def verify(self, case_id: CaseId, variant: Variant, known_error: float = 0.0) -> Verified:
        """One run, with a new plan, which shows all that it launches."""
        case = self._solved(case_id)
        with self.builds.tracing() as trace:
            checked = case.check(self._limited(case.op.bound(variant)), known_error, measures_error=True)
        return self._verified(case, trace, checked)

    def verify_repeatedly(self, case_id: CaseId, variant: Variant, seconds: float) -> Verified:
        """On fresh inputs, then for about this long with the kept plan, which was made on other values."""
        case = self._solved(case_id)
        with self.builds.tracing() as trace:
            checked = case.sibling.check(self._limited(case.op.bound(variant)), measures_error=True)
        verified = self._verified(case.sibling, trace, checked)
        reuse.check_repeatedly(case, self._limited(self._cases.bound(case, variant)), seconds, [checked.result])
        alignments = zip(verified.alignments, map(alignment_of, case.operands.arrays), strict=False)
        return verified._replace(alignments=tuple(map(min, alignments)))

    def verify_refilled(self, case_id: CaseId, variant: Variant, known_error: float) -> Verified:
        case = self._solved(case_id)
        reuse.check_refilled(case, self._limited(self._cases.bound(case, variant)))
        return Verified({})

    def verify_in_threads(self, case_id: CaseId, variant: Variant, known_error: float) -> Verified:
        """After a run on fresh inputs, so that the threads find all built and loaded."""
        case = self._solved(case_id)
        function = case.op.bound(variant)
        with self.builds.tracing() as trace:
            checked = case.sibling.check(self._limited(function), measures_error=True)
        with self.monitor.running(runs=4):
            reuse.check_in_threads(case, function)
        return self._verified(case.sibling, trace, checked)

    # For the choices of a final

    def updated(self, case_id: CaseId) -> tuple[int, ...]:
        """The places of the outputs that the reference also reads."""
        case = self._solved(case_id)
        outputs = case.solution.outputs
        listed = case.operands.listed(outputs)
        return tuple(place for place in listed if not is_pure_output(case.operands, case.reference, place, outputs))

    def untuned_is_dense(self, case_id: CaseId) -> bool:
        return self._solved(case_id).untuned_is_dense

    def ragged_probes(self, case_id: CaseId, key: str, moves: list[Move]) -> list[list[Call]]:
        finder = self._probe_finder(case_id.call, key)
        return list(map(finder.ragged, moves))

    def extreme_probes(self, case_id: CaseId, key: str, moves: list[Move], seconds: float) -> list[list[list[Call]]]:
        return self._probe_finder(case_id.call, key).extremes(moves, seconds)

    # For comparing two revisions

    def sharing(self, case_id: CaseId) -> Sharing:
        return Sharing(self.backend.runs_on_cores, self.backend.admits_one_process())

    def answer(self, case_id: CaseId) -> bytes | None:
        case = self._solved(case_id)
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            return pickle.dumps((case.operands.checksums, map_leaves(packed, case.want)))
        return None

    def difference(self, case_id: CaseId, answer: bytes) -> str | None:
        """From another process's `answer`, if that had the same inputs."""
        case, (checksums, want) = self._solved(case_id), pickle.loads(answer)
        return case.difference(map_leaves(unpacked, want)) if checksums == case.operands.checksums else None

    def _as_served(self, case: Case, variant: Variant, checked: Run) -> Callable:
        """The function to time: with the copy that an application would make of a strided result."""
        function = self._cases.bound(case, variant)
        if not is_dense(checked.result) and case.untuned_is_dense:
            return with_dense_results(function)
        case.timed.add(variant.identity)  # a final may time it with no further run
        return function

    def _verified(self, case: Case, trace: Trace, checked: Run) -> Verified:
        binaries = {digest: packed_binary(binary()) for digest, binary in trace.binaries.items()}
        operands = case.operands
        listed = operands.listed(range(len(operands.arrays)))
        alignments = tuple(alignment_of(operands.arrays[place]) for place in listed)
        written = frozenset(operands.listed(operands.writable))
        return Verified(binaries, written, alignments, checked.error, is_dense(checked.result))

    def _probe_finder(self, call: Call, key: str) -> ProbeFinder:
        op = self._find(call)[0]
        inputs = GeneratedInputs(op, self.backend)
        return ProbeFinder(call, key, lambda other: op.key_text(*inputs.blank(other)))

    def _limited(self, function: Callable, is_reference: bool = False) -> Callable:
        def run(*args: object, **kwargs: object) -> object:
            with self.monitor.running(is_reference=is_reference):
                result = function(*args, **kwargs)
                self.backend.synchronize()
            return result

        return run

    def _sample(
        self, function: Callable, case: Case, expected: float, placement: int = 0, is_reference: bool = False
    ) -> float:
        clock, work = self.backend.clock(case.operands.arrays), case.operands.workload(function)
        with self.monitor.running(clock.runs_a_sample, is_reference), reported_times() as reports:
            seconds = clock.sample(work, expected, case.operands.seed + 2 * placement)
        return max(reports[-1] if reports else seconds, _LEAST_SECONDS)

    def _solved(self, case_id: CaseId) -> Case:
        if not self._cases.is_solved(case_id):
            raise NotSolved
        return self._cases.case(case_id)

    def _voted(self, case_id: CaseId) -> VotedCase:
        case = self._cases.case(case_id)
        assert isinstance(case, VotedCase)
        return case

    def _new_case(self, case_id: CaseId) -> Case:
        op, source = self._find(case_id.call)
        if isinstance(op, VotedSet):
            return VotedCase(op, self.backend, case_id)
        return Case(op, self.backend, source, case_id)
