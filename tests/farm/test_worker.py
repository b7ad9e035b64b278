"""What a device's worker does to its children, without Ray."""

import asyncio
import os

import pytest

from cubefarm.calls.parse import parse_call
from cubefarm.declare.tunable import Variant
from cubefarm.measure.finalists import fastest
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.jobs import TrialsJob
from cubefarm.measure.session import RequestContext
from cubefarm.measure.trials import Trials
from cubefarm.worker import claims
from cubefarm.worker.claims import DeviceLock
from cubefarm.worker.compile_pool import CompilePool
from cubefarm.worker.settings import Allocation, Settings
from cubefarm.worker.supervisor import Supervisor

OPS = """
import os, time
import numpy as np
import cubefarm as cf

def note(what):
    with open("log", "a") as log:
        print(what, file=log)

def reference(x):
    note("reference")
    return -x

op = cf.TunableSet("op", reference=reference)
state = {}

@op.tunable(space={"pause": [0, 0.02]})
def paced(x, pause):
    note(f"paced {pause}")
    time.sleep(pause)
    return -x

@op.tunable
def hog(x):
    return [np.ones(1 << 22) for _ in range(10**6)]

@op.tunable
def imports_slowly(x):
    import slow_module
    return -x

@op.tunable(space={"seconds": [1.0, 100]})
def compiles(x, seconds):
    if state.setdefault(seconds, turn := object()) is turn:
        exec(compile("time.sleep(seconds)", "/site-packages/cupy/cuda/compiler.py", "exec"))
    return -x

@op.tunable
def mines(x):
    state["mined"] = True
    return -x

@op.tunable
def innocent(x):
    if state.get("mined"):
        os.abort()
    return -x

@op.tunable
def skews(x):
    state["sign"] = 1
    return -x

@op.tunable
def trusting(x):
    return x * state.get("sign", -1)
"""


@pytest.fixture
async def trials(project):
    project.write("ops.py", OPS)
    project.write("slow_module.py", "import time\ntime.sleep(1.2)")
    cores = (min(os.sched_getaffinity(0)),)
    settings = Settings((str(project.path),))
    builders = CompilePool(Allocation("cpu", cores, (), 1 << 30), 1, settings)
    session = Supervisor(
        Allocation("cpu", cores, (), 400 << 20), settings._replace(compile_timeout=2.5), builders.build
    )

    async def trials(*variants, limit=20):
        outcomes = []
        for name, config in variants:
            job = TrialsJob(parse_call("ops.op(f32[64])"), (Variant(name, config),), leader=fastest(outcomes))
            outcomes += (await batches.run(job, RequestContext(CaseId(job.call), [], limit, 60))).outcomes
        return outcomes

    batches = Trials(session, compiles_ahead=False)
    yield trials
    session.restart()
    builders.close()


async def test_the_reference_runs_once_and_a_clear_loser_is_timed_once(project, trials):
    await trials(("paced", {"pause": 0}), ("paced", {"pause": 0.02}))
    log = (project.path / "log").read_text().splitlines()
    assert log.count("reference") == 1
    assert log.count("paced 0.02") == 2  # one checked, one timed


async def test_a_memory_blow_up_costs_that_variant_alone(trials):
    hog, after = await trials(("hog", {}), ("paced", {"pause": 0}))
    assert (hog.status, after.status) == ("crashed", "ok")
    assert "GiB of memory" in hog.message


async def test_imports_do_not_count_towards_the_limit(trials):
    assert (await trials(("imports_slowly", {}), limit=0.7))[0].status == "ok"


async def test_other_libraries_compile_under_the_limit_for_compiles(trials):
    slow, endless = await trials(("compiles", {"seconds": 1.0}), ("compiles", {"seconds": 100}), limit=0.7)
    assert (slow.status, endless.status) == ("ok", "timed out")
    assert "--compile-timeout" in endless.message


async def test_workers_of_two_sweeps_take_turns_on_a_core_that_they_share():
    events, core = [], f"test core {os.getpid()}"

    async def work(name, turns):
        while not {"first", "second"} <= set(events):  # it lets go only to take the lock again at once
            async with turns:
                events.append(name)
                await asyncio.sleep(0.03)
                events.append(name)

    await asyncio.gather(work("first", DeviceLock((core,))), work("second", DeviceLock((f"other {core}", core))))
    assert events[::2] == events[1::2]


@pytest.mark.parametrize("frozen_while", ["{}", "next on {}"])
async def test_a_frozen_sweep_is_waited_for_only_once(monkeypatch, frozen_while):
    core = f"test core {os.getpid()}"
    turns = DeviceLock((core,))
    monkeypatch.setattr(claims, "_TURN_SECONDS", 0)
    with claims.claim([frozen_while.format(core)]):
        for patience in (0.02, 1000):
            monkeypatch.setattr(claims, "_PATIENCE_SECONDS", patience)
            async with asyncio.timeout(10), turns:
                assert not claims.claim([frozen_while.format(core)])


async def test_a_crash_that_an_earlier_variant_caused_is_not_blamed_on_the_next(trials):
    assert [outcome.status for outcome in await trials(("mines", {}), ("innocent", {}))] == ["ok", "ok"]


async def test_a_wrong_answer_that_an_earlier_variant_caused_is_not_blamed_on_the_next(trials):
    assert [outcome.status for outcome in await trials(("skews", {}), ("trusting", {}))] == ["ok", "ok"]
