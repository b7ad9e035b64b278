"""One table of faulty variants, through a sweep, a check and tuning on a miss."""

import json
import random

import numpy as np
import pytest
from programs.faulty_sets import FAULTS

import cubefarm as cf
from cubefarm.store.cache import Cache

each_fault = pytest.mark.parametrize("name", FAULTS)


def call_of(name):
    return f"programs.faulty_sets.{name}({FAULTS[name].arguments})"


def assert_gives_the_reference(fault):
    ours, theirs = fault.exposing(), fault.exposing()
    assert fault.op.choice(*ours).tunable == "honest"
    np.testing.assert_equal((fault.op(*ours), ours), (fault.op.reference(*theirs), theirs))


@pytest.fixture(scope="module")
def swept(module_project):
    module_project.write("calls.txt", "\n".join(map(call_of, FAULTS)))
    module_project.sweep("--threads", "1")
    return module_project


@each_fault
def test_a_sweep_names_the_fault_and_its_cache_gives_the_right_answer(swept, name):
    notes = next(result.notes for (call, _), result in swept.journal().results.items() if call == call_of(name))
    assert [note for note in notes if note.startswith("faulty") and "wrong" in note and FAULTS[name].cause in note]
    cf.load(swept.path / "out")
    assert_gives_the_reference(FAULTS[name])
    assert FAULTS[name].op.choice(*FAULTS[name].ordinary()).tuned


@pytest.fixture(scope="module")
def checked(swept):
    """The findings for a cache in which every faulty variant has been made the choice."""
    entries = []
    for entry in Cache.read(swept.path / "out").entries():
        fingerprint = FAULTS[entry.set_name].op.fingerprint("faulty")
        choice = entry.choices[0]._replace(tunable="faulty", fingerprint=fingerprint, serves_key=True, as_default=False)
        entries.append(entry._replace(choices=(choice,)))
    Cache.of(entries, {}).write(swept.path / "crowned.msgpack")
    output = swept.cubefarm("check", "crowned.msgpack", "--json", status=1).stdout
    return {entry["call"]: entry for entry in json.loads(output)["entries"]}


@each_fault
def test_a_check_names_the_fault(checked, name):
    assert checked[call_of(name)]["result"] == "wrong"
    # A check has no trials, so the first inputs that it shows a variant are the fresh ones.
    assert FAULTS[name].cause in checked[call_of(name)]["detail"]


@each_fault
def test_tuning_on_a_miss_gives_the_right_answer_and_leaves_the_process_as_it_was(name):
    fault, before = FAULTS[name], (random.getstate(), np.float32(1) / np.float32(3))
    cf.load(None, on_miss="tune")
    fault.op(*fault.ordinary())
    assert fault.op.choice(*fault.ordinary()).tuned
    assert_gives_the_reference(fault)
    assert (random.getstate(), np.float32(1) / np.float32(3)) == before
