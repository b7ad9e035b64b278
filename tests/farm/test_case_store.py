"""Which inputs a timing process keeps."""

from types import SimpleNamespace

from cubefarm.calls.parse import parse_call
from cubefarm.measure.case_store import CaseStore
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.values import Pattern


def held_after_probing(store, call):
    cases = [CaseId(parse_call(call), pattern=pattern) for pattern in (None, Pattern.LARGE, Pattern.TIED)]
    for case in cases:
        store.case(case)
    return [store.is_solved(case) for case in cases]


def test_probes_are_kept_only_for_a_set_that_has_needed_one_twice():
    store = CaseStore(lambda case_id: SimpleNamespace(bytes=40, solved=True), kept_bytes=1000)
    assert held_after_probing(store, "ops.one(f32[10])") == [True, False, True]
    assert held_after_probing(store, "ops.one(f32[10])") == [True, True, True]
    assert held_after_probing(store, "ops.one(f32[20])") == [True, True, True]
    assert held_after_probing(store, "ops.other(f32[10])") == [True, False, True]
