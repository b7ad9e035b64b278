"""How much of its key a variant may serve."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import chain

from cubefarm.calls.coverage import Coverage
from cubefarm.calls.distance import LEAST_LENGTH
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Call, Number, numbers_in
from cubefarm.declare.tunable import Variant
from cubefarm.measure.bench import Bench
from cubefarm.measure.failure import Failure
from cubefarm.measure.findings import CallInfo, Shipped
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.live_inputs import may_hold_indices
from cubefarm.measure.operands import BIG_BYTES
from cubefarm.measure.probes import Move, Role, moves_of
from cubefarm.measure.session import RequestContext, Session, Unsolved
from cubefarm.measure.values import Pattern
from cubefarm.measure.verifier import pattern_check, run_check
from cubefarm.store.outcomes import Status

_LARGER_CALL_FACTOR = 8  # of the limit for a run
_LEAST_USUAL_SIZE = 8


class _Result(Enum):
    PASSED = auto()
    REFUSED = auto()  # by the variant
    INVALID = auto()  # it has another key, `inputs` did not keep its shapes, or the reference refuses it


@dataclass
class KeyEvidence:
    """What one variant showed on the other calls of a key."""

    passed: list[tuple[Number, ...]] = field(default_factory=list)  # the numbers of each, as an application has them
    calls: list[Call] = field(default_factory=list)  # each that passed, as a sweep file has it
    binaries: Shipped = field(default_factory=dict)
    is_complete: bool = True  # it left nothing of the key to a slower variant
    note: str | None = None

    def coverage(self, own: Call) -> Coverage:
        return Coverage.of([own.numbers, *self.passed])

    def keep_only_tied(self, own: Call) -> None:
        """Drops the calls, such as other swept ones, that part sizes which are equal in this one."""
        for place, call in reversed(list(enumerate(self.calls))):
            if len(set(zip(_axes(own), _axes(call), strict=False))) > len(set(_axes(own))):
                del self.passed[place], self.calls[place]


class KeyCheck:
    """Tries variants on other calls of one call's key: other swept ones, ragged ones, and its largest and smallest."""

    def __init__(
        self,
        session: Session,
        context: RequestContext,
        info: CallInfo,
        default: Variant | None,
        others: tuple[Call, ...],
    ) -> None:
        assert info.key is not None
        self._session, self._context, self._info, self._key = session, context, info, info.key
        self._default, self._call = default, context.case.call
        self._others = [other for other in others if _differs_in_sizes_alone(other, self._call)]
        self._moves = moves_of(self._call)
        if not session.is_isolated:  # random indices, a wild length or sizes that part could end the application
            safe = not any(map(may_hold_indices, self._call.arrays()))
            self._moves = [move for move in self._moves if safe and self._is_safe(move)]
        self._ragged: dict[Move, list[Call]] | None = None
        self._invalid: set[Call] = set()
        self._refused: set[Call] = set()  # by one variant's stand-ins. The next variant may find a stand-in in that one
        self._draws: dict[str, int] = {}

    async def evidence(self, variant: Variant, seconds: float, quickly: bool = False) -> KeyEvidence:
        """Raises Failure if the variant fails on another size. `quickly` tries only the nearest sizes."""
        evidence = KeyEvidence()
        if self._ragged is None:
            found = await self._session.run(self._context, Bench.ragged_probes, self._key, self._moves)
            self._ragged = dict(zip(self._moves, found, strict=True))
        for other in self._others:
            await self._attempt(other, variant, evidence)
        valid = [move for move in self._with_role(Role.GROUP) if await self._try_ragged(move, variant, evidence)]
        if quickly:
            return evidence
        for move in await self._try_parts(variant, evidence):
            # A kernel that stands in for a reference refuses no sizes that do not match: it reads past its arrays.
            if not self._context.stand_ins and not any(set(move.positions) & set(other.positions) for other in valid):
                valid.append(move)
        seconds = max(seconds, self._info.reference_seconds) if self._session.is_isolated else 0.0
        await self._try_extremes(valid, variant, seconds, evidence)
        await self._try_patterns(variant, evidence)
        for move in self._with_role(Role.LITERAL):
            await self._try_literal(move, variant, seconds, evidence)
        return evidence

    def _is_safe(self, move: Move) -> bool:
        return move.role is Role.GROUP or isinstance(self._call.numbers[move.positions[0]], float)

    def _with_role(self, role: Role) -> list[Move]:
        return [move for move in self._moves if move.role is role]

    async def _try_ragged(self, move: Move, variant: Variant, evidence: KeyEvidence) -> bool:
        """Whether the move gives valid calls."""
        assert self._ragged is not None
        excusable = move.role is not Role.GROUP
        results = [await self._attempt(call, variant, evidence, excusable) for call in self._ragged[move]]
        return any(result is not _Result.INVALID for result in results)

    async def _try_parts(self, variant: Variant, evidence: KeyEvidence) -> list[Move]:
        """The valid ones. A failure here costs only such calls: the operation may be meant for squares alone."""
        before = len(evidence.passed)
        try:
            return [move for move in self._with_role(Role.PART) if await self._try_ragged(move, variant, evidence)]
        except Failure as failure:
            if self._info.any_shape:  # a prediction could offer the variant for just such a call
                raise
            del evidence.passed[before:], evidence.calls[before:]
            evidence.keep_only_tied(self._call)
            evidence.is_complete = False
            evidence.note = f"{variant} serves no call in which its equal sizes differ: {failure}"
            return []

    async def _try_literal(self, move: Move, variant: Variant, seconds: float, evidence: KeyEvidence) -> None:
        """A variant that fails here serves only the value that was swept."""
        before = len(evidence.passed)
        try:
            if await self._try_ragged(move, variant, evidence) and isinstance(
                self._call.numbers[move.positions[0]], int
            ):
                await self._try_extremes([move], variant, seconds, evidence)
        except Failure as failure:
            del evidence.passed[before:], evidence.calls[before:]
            evidence.is_complete = False
            evidence.note = f"{variant} serves no other value than {self._call.numbers[move.positions[0]]}: {failure}"

    async def _try_extremes(self, moves: list[Move], variant: Variant, seconds: float, evidence: KeyEvidence) -> None:
        if not moves:
            return
        ends = await self._session.run(self._context, Bench.extreme_probes, self._key, moves, seconds)
        before = len(evidence.passed)
        try:
            for together, *alone in ends:
                if await self._first_passed(together, variant, evidence) != 0:  # one move may have held the others back
                    for calls in alone:
                        await self._first_passed(calls, variant, evidence)
        except Failure as failure:
            # To raise on a tiny size, as a top 4 of one element does, says nothing against the other sizes.
            probes = list(chain.from_iterable(ends))
            has_raised = failure.status is Status.CRASHED and not failure.needs_restart
            if not has_raised or not any(map(self._is_tiny, chain.from_iterable(probes))):
                raise
            del evidence.passed[before:], evidence.calls[before:]
            for calls in probes:
                await self._first_passed([call for call in calls if not self._is_tiny(call)], variant, evidence)
            evidence.is_complete = False
            evidence.note = f"{variant} serves no tiny sizes: {failure}"

    def _is_tiny(self, call: Call) -> bool:
        pairs = zip(call.numbers, self._call.numbers, strict=True)
        return any(theirs < min(ours, _LEAST_USUAL_SIZE) for theirs, ours in pairs)

    async def _try_patterns(self, variant: Variant, evidence: KeyEvidence) -> None:
        """Unusual values show what fills a ragged size's last line, and what overflows only in the longest sums."""
        if not evidence.calls:
            return
        smallest, largest = (pick(evidence.calls, key=lambda call: call.bytes) for pick in (min, max))
        pairs = [(smallest, pattern) for pattern in Pattern if pattern not in (Pattern.SMALL, Pattern.SHIFTED)]
        if largest != smallest and largest.bytes > self._call.bytes:
            pairs += [(largest, Pattern.HIGHEST), (largest, Pattern.LOWEST)]
        known_error = (await self._session.run(self._context.about(variant), Bench.verify, variant)).known_error
        for call, pattern in pairs:
            if any(pattern.changes(spec.dtype) for spec in self._info.free_arrays):
                context = self._context_for(call, variant)
                check = pattern_check(context.case, pattern)
                try:
                    await run_check(self._session, context, check, variant, known_error)
                except Failure as failure:
                    if not await self._default_fails(replace(context, case=check.case), known_error):
                        raise replace(failure, where=f" on {call}") from None

    async def _first_passed(self, calls: list[Call], variant: Variant, evidence: KeyEvidence) -> int | None:
        for place, call in enumerate(calls):
            if await self._attempt(call, variant, evidence, excusable=True) is _Result.PASSED:
                return place
        return None

    async def _attempt(self, call: Call, variant: Variant, evidence: KeyEvidence, excusable: bool = False) -> _Result:
        """An `excusable` probe is dropped if the default variant fails there too: no application makes that call."""
        context = self._context_for(call, variant)
        if not (numbers := await self._numbers_if_valid(context)):
            return _Result.INVALID
        try:
            if self._context.stand_ins and not context.stand_ins:
                return _Result.INVALID
            verified = await self._session.run(context, Bench.verify, variant)
        except Unsolved as error:
            if not error.refused or call in self._refused:
                self._invalid.add(call)
            self._refused.add(call)
            return _Result.INVALID
        except Failure as failure:
            if failure.status is Status.UNSUPPORTED:
                evidence.is_complete = False
                return _Result.REFUSED
            if excusable and await self._default_fails(context):
                self._invalid.add(call)
                return _Result.INVALID
            raise replace(failure, where=f" on {call}") from None
        evidence.passed.append(numbers)
        evidence.calls.append(call)
        evidence.binaries |= verified.binaries
        return _Result.PASSED

    async def _numbers_if_valid(self, context: RequestContext) -> tuple[Number, ...] | None:
        call, own = context.case.call, self._info.call
        if call in self._invalid or (not self._session.is_isolated and call.bytes > BIG_BYTES):
            return None
        try:
            seen, key = await self._session.run(context, Bench.identify)
        except Failure:  # `inputs` or `key` refuses these sizes
            self._invalid.add(call)
            return None
        new_sizes = set(_axes(call)) - set(_axes(self._call))
        if key != self._key or seen.form != own.form or seen.numbers == own.numbers or not new_sizes <= {*seen.numbers}:
            self._invalid.add(call)
            return None
        return seen.numbers

    def _context_for(self, call: Call, variant: Variant) -> RequestContext:
        """With no reference, the default variant is one. Where it refuses, no variant may vouch for itself."""
        stand_ins, draw = list(self._context.stand_ins), 0
        if stand_ins and variant != self._default:
            others = (stand_in for stand_in in stand_ins if stand_in != variant)
            stand_ins = sorted(others, key=lambda other: other.tunable == variant.tunable and other != self._default)
            draw = self._draws.setdefault(variant.identity, len(self._draws) + 1)  # an answer is kept by its case
        factor = _LARGER_CALL_FACTOR if call.bytes > self._call.bytes else 1
        return self._context.about(
            variant,
            case=CaseId(call, draw, is_resized=True),
            stand_ins=stand_ins,
            limit=factor * self._context.limit,
            reference_limit=factor * self._context.reference_limit,
        )

    async def _default_fails(self, context: RequestContext, known_error: float = 0.0) -> bool:
        if not self._default:
            return False
        try:
            await self._session.run(context.about(self._default), Bench.verify, self._default, known_error)
        except Failure as failure:
            return failure.status is not Status.UNSUPPORTED
        except Unsolved:
            return True
        return False


def _axes(call: Call) -> list[int]:
    return [size for array in call.arrays() for size in array.shape]


def _differs_in_sizes_alone(other: Call, call: Call) -> bool:
    """Between two axes or two flags, there may be values that neither call shows."""
    if other.form != call.form:
        return False
    for theirs, ours in zip(other.leaves, call.leaves, strict=True):
        if not isinstance(ours, ArraySpec) and theirs != ours:
            numbers = numbers_in(theirs) + numbers_in(ours)
            if not all(isinstance(number, int) and number >= LEAST_LENGTH for number in numbers):
                return False
    return True
