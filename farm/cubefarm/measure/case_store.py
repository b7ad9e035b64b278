"""The cases that a timing process holds, and the variants that are bound to them."""

from collections.abc import Callable

from cubefarm.backends.arrays.signature import signature
from cubefarm.declare.tunable import Variant
from cubefarm.measure.case import Case
from cubefarm.measure.inputs import CaseId

_KEPT_CASES = 16
_SMALL_SHARE = 0.6  # of a swept call's bytes
_KEPT_VARIANTS = 16  # more than a final has. A plan may hold a large workspace


class CaseStore:
    """Keeps the cases that were used last, within a number of bytes. Probes go before swept calls do."""

    def __init__(self, make: Callable[[CaseId], Case], kept_bytes: int) -> None:
        self._make, self._kept_bytes = make, kept_bytes
        self._cases: dict[CaseId, Case] = {}  # the last used comes last
        self._bound: dict[tuple, Callable] = {}  # likewise; by call, signature and variant
        self._let_go: set[CaseId] = set()
        self._sets_with_reuse: set[str] = set()  # those that have needed a probe again after it was let go

    def is_solved(self, case_id: CaseId) -> bool:
        return case_id in self._cases and self._cases[case_id].solved

    def case(self, case_id: CaseId) -> Case:
        if not (case := self._cases.pop(case_id, None)):
            self._let_probes_go(case_id)
            self._make_room(case_id)
            case = self._make(case_id)
        self._cases[case_id] = case
        return case

    def forget(self, case_id: CaseId) -> None:
        self._cases.pop(case_id, None)

    def clear(self) -> None:
        self._cases.clear()
        self._bound.clear()

    def bound(self, case: Case, variant: Variant) -> Callable:
        """It is kept for like arguments, as in production. So the run that makes its plan is not one that is timed."""
        use = case.id.call, signature((case.operands.args, case.operands.kwargs)), variant.identity
        function = self._bound.pop(use, None) or case.op.bound(variant)
        if len(self._bound) >= _KEPT_VARIANTS:
            del self._bound[next(iter(self._bound))]
        self._bound[use] = function
        return function

    def _let_probes_go(self, new: CaseId) -> None:
        """Many sets verify one variant a call. Each probe then takes the last one's memory, and no new pages."""
        if new in self._let_go:
            self._sets_with_reuse.add(new.call.op)
        if not new.is_probe:
            self._let_go.clear()
        if new.call.op not in self._sets_with_reuse:
            for probe in [case_id for case_id in self._cases if case_id.has_unusual_values or case_id.alignment]:
                self._let_go.add(probe)
                del self._cases[probe]

    def _make_room(self, new: CaseId) -> None:
        cases = self._cases
        if not new.is_probe:  # other calls' probes are seldom needed again, and new pages are slow to get
            for probe in [case_id for case_id in cases if case_id.is_probe and case_id.call != new.call]:
                del cases[probe]
        while len(cases) >= _KEPT_CASES or sum(case.bytes for case in cases.values()) > self._kept_bytes:
            oldest = next(iter(cases)).call
            if len(cases) == 1 and new.is_probe and new.call.bytes / _SMALL_SHARE < oldest.bytes < self._kept_bytes:
                break  # the swept call is needed again after its small probe, and is dear to solve
            del cases[min(cases, key=lambda case_id: not case_id.is_probe)]
        calls = {new.call, *(case_id.call for case_id in cases)}
        self._bound = {use: function for use, function in self._bound.items() if use[0] in calls}
