"""The driver's logic, on devices that answer from a formula."""

import asyncio
import math
import sys
import time
import types
from collections import Counter

import pytest

import cubefarm as cf
from cubefarm.backends import backend_named
from cubefarm.backends.device import Device
from cubefarm.calls.parse import parse_call
from cubefarm.measure.jobs import FinalDone, FinalJob, TrialsDone
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Outcome
from cubefarm.sweep.driver import Driver
from cubefarm.sweep.plan import Options, Plan
from cubefarm.worker.protocol import WorkerLost

A, B = Device("cuda", "A", "sm_80"), Device("cuda", "B", "sm_90a")
SIZES = [2**n for n in range(8)]


NEEDLE = {"x": 2**17, "y": 2**15}


def seconds(device, config):
    if config == NEEDLE:
        return 1e-5
    return 1e-3 * (1 + abs(math.log2(config["x"]) - (2 if device == A else 5)) + abs(math.log2(config["y"]) - 3))


class Fake:
    def __init__(self, name, device=A, width=0, broken=False, lost_after=math.inf, rejects=(), cost=0.01):
        self.name, self.fails_with, self.device, self.width = name, name, device, width
        self.broken, self.lost_after, self.rejects = broken, lost_after, rejects
        self.jobs, self.retired, self.cost = [], False, cost

    async def run(self, job):
        await asyncio.sleep(0.001)
        if len(self.jobs) >= self.lost_after:
            raise WorkerLost("unplugged")
        self.jobs.append(job)
        variants = [outcome.variant for outcome in job.finalists] if isinstance(job, FinalJob) else job.variants
        if self.broken:
            crashes = tuple(Outcome(*variant, "crashed", message="ECC error") for variant in variants)
            return (
                FinalDone(crashes, None, device_suspect=True)
                if isinstance(job, FinalJob)
                else TrialsDone(crashes, None, True)
            )
        if not isinstance(job, FinalJob):
            return TrialsDone(tuple(Outcome(*v, "ok", self.seconds(job, v.config), cost=self.cost) for v in variants))
        best = min(variants, key=lambda variant: self.seconds(job, variant.config))
        if best.config in self.rejects:
            return FinalDone((Outcome(*best, "wrong", message="on fresh inputs"),), None)
        choices = (StoredChoice(*best, "", self.seconds(job, best.config), 0),)
        call = job.call
        return FinalDone(
            (),
            Entry(
                "op",
                self.device,
                call.arguments,
                None,
                call.text,
                choices,
                None,
                None,
                "cold",
                time.time(),
                form=call.form,
            ),
        )

    def seconds(self, job, config):
        return seconds(self.device, config)

    def retire(self):
        self.retired = True

    def tried(self):
        return [
            (job.call, variant.identity)
            for job in self.jobs
            if not isinstance(job, FinalJob)
            for variant in job.variants
        ]


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    module = types.ModuleType("fake")
    monkeypatch.setitem(sys.modules, "fake", module)

    async def sweep(*workers, calls=4, late=(), sizes=SIZES, **options):
        module.op = cf.TunableSet("op", reference=abs)
        module.op.tunable(lambda array, **config: None, name="tiled", space={"x": sizes, "y": sizes})
        plan = Plan([("calls", parse_call(f"fake.op(f32[{100 * (n + 1)}])")) for n in range(calls)], Options(**options))
        journal = Journal(tmp_path / "journal")
        journal.open()
        incumbents = {(e.call, e.device): e.choices[0].variant for e in journal.cache().entries()}
        driver = Driver(plan, plan.calls_on(backend_named("cuda")), journal, incumbents, options.get("budget"))
        driver.notices = []
        driver.on_notice = driver.notices.append

        async def supply(driver):
            for worker in workers:
                driver.join(worker)
            await asyncio.sleep(0.005)
            for worker in late:
                driver.join(worker)

        await asyncio.wait_for(driver.run(supply), 60)
        journal.close()
        driver.entries = list(journal.cache().entries())
        driver.outcomes = [o for subject in journal.subjects() for b in journal.batches(subject) for o in b.outcomes]
        return driver

    return sweep


async def test_each_kind_of_device_gets_its_own_entries_and_late_ones_work(sweep):
    late = [Fake("late a"), Fake("late b", B, width=4)]
    driver = await sweep(Fake("a"), late=late)
    choices = Counter((entry.device, *entry.choices[0].config.values()) for entry in driver.entries)
    assert choices == {(A, 4, 8): 4, (B, 32, 8): 4}
    assert all(worker.jobs for worker in late)


async def test_one_call_spreads_over_like_devices_and_nothing_is_tried_twice(sweep):
    workers = [Fake(str(n), width=n % 2 * 2) for n in range(4)]
    await sweep(*workers, calls=1, sizes=range(1, 31), exhaustive=True)
    tried = [trial for worker in workers for trial in worker.tried()]
    assert len(tried) == len(set(tried)) == 900
    assert all(worker.tried() for worker in workers)
    assert sum(isinstance(job, FinalJob) for worker in workers for job in worker.jobs) == 1


async def test_later_calls_start_warm(sweep):
    await sweep(worker := Fake("a"), calls=5, sizes=[2**n for n in range(20)])
    first, *later = Counter(call for call, _ in worker.tried()).values()
    assert sum(later) / len(later) < first < 400


@pytest.mark.parametrize("quiet_devices", [0, 1])
async def test_a_final_leaves_a_crowded_device_once(sweep, quiet_devices):
    class Crowded(Fake):
        async def run(self, job):
            if isinstance(job, FinalJob) and job.may_move:
                return FinalDone((), None, must_move=True)
            return await super().run(job)

    crowded, other = Crowded("crowded"), (Fake if quiet_devices else Crowded)("other")
    assert len((await sweep(crowded, other, calls=6)).entries) == 6
    assert any(isinstance(job, FinalJob) for job in crowded.jobs) == (not quiet_devices)


async def test_a_lost_devices_work_moves_and_no_variant_is_blamed(sweep):
    driver = await sweep(Fake("flaky", width=2, lost_after=5), Fake("sound"), exhaustive=True)
    assert Counter(outcome.status for outcome in driver.outcomes) == {"ok": 4 * 64}
    assert driver.notices == ["flaky was lost, and its work moves elsewhere: unplugged"]


async def test_a_device_that_fails_everything_is_retired_and_named(sweep):
    driver = await sweep(broken := Fake("gpu 3", broken=True), Fake("gpu 4"))
    assert broken.retired
    assert "gpu 3 is retired" in driver.notices[0]
    assert {outcome.status for outcome in driver.outcomes} == {"ok"}
    assert len(driver.entries) == 4


async def test_a_rejected_leader_gives_way(sweep):
    driver = await sweep(Fake("a", rejects=[{"x": 4, "y": 8}]), calls=1)
    assert driver.entries[0].choices[0].seconds == 2e-3


async def test_more_effort_or_a_wider_space_adds_to_what_was_measured(sweep):
    workers = [Fake(str(n)) for n in range(4)]
    await sweep(workers[0], calls=1)
    await sweep(workers[1], calls=1, exhaustive=True)
    await sweep(workers[2], calls=1)
    await sweep(workers[3], calls=1, exhaustive=True, sizes=[*SIZES, 256])
    assert len(workers[0].tried()) + len(workers[1].tried()) == 64
    assert not workers[2].jobs
    assert len(workers[3].tried()) == 81 - 64
    assert workers[3].jobs[-1].incumbent.config == {"x": 4, "y": 8}


async def test_a_spent_budget_still_gives_every_call_a_choice_and_the_next_sweep_goes_on(sweep):
    driver = await sweep(hurried := Fake("a"), budget=1e-6)
    assert len(driver.entries) == len(hurried.tried()) == 4
    driver = await sweep(Fake("a"))
    assert {entry.choices[0].seconds for entry in driver.entries} == {1e-3}


async def test_a_sweep_says_once_and_early_that_it_cannot_keep_its_budget(sweep):
    class Slow(Fake):
        def seconds(self, job, config):
            return 2.0

    driver = await sweep(Slow("a"), calls=8, budget=25)
    [notice] = driver.notices
    assert "overrun its budget" in notice and "80 s" in notice and "8 calls" in notice


async def test_an_ample_budget_searches_past_the_usual_stop(sweep):
    driver = await sweep(worker := Fake("a"), calls=2, budget=50)
    assert not driver.notices
    assert len(worker.tried()) == 2 * 64


async def test_a_call_that_ended_early_takes_what_a_later_one_found(sweep):
    class Needle(Fake):
        """One config is far the best, and only the last call stumbles on it."""

        async def run(self, job):
            calls.setdefault(job.call, len(calls))
            report = await super().run(job)
            if not isinstance(job, FinalJob) and calls[job.call] == 2 and len(job.variants) == 1:
                report = report._replace(outcomes=(*report.outcomes, Outcome("tiled", NEEDLE, "ok", 1e-5)))
            return report

    calls = {}
    driver = await sweep(Needle("a"), calls=3, sizes=[2**n for n in range(20)])
    assert [entry.choices[0].config for entry in driver.entries] == [NEEDLE] * 3


async def test_trials_longer_than_a_batch_go_one_at_a_time(sweep):
    await sweep(worker := Fake("a", cost=30), calls=1, exhaustive=True)
    assert len(worker.tried()) == 64
    assert {len(job.variants) for job in worker.jobs if not isinstance(job, FinalJob)} == {1}


async def test_quick_trials_of_built_configs_share_a_job_and_a_build_ends_it(sweep):
    class Compiling(Fake):
        async def run(self, job):
            reply = await super().run(job)
            if isinstance(job, FinalJob):
                return reply
            is_new = [outcome.variant.identity not in built for outcome in reply.outcomes]
            built.update(outcome.variant.identity for outcome in reply.outcomes)
            jobs.append(is_new)
            outcomes = zip(reply.outcomes, is_new, strict=True)
            return TrialsDone(tuple(outcome._replace(build_cost=1.0 * new) for outcome, new in outcomes))

    built, jobs = set(), []
    await sweep(Compiling("a", cost=0.005), calls=2, sizes=[2**n for n in range(12)])
    assert [False] * 4 in jobs
    assert not any(any(is_new[:-1]) for is_new in jobs)
