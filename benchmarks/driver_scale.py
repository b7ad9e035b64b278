"""The real driver, search and journal on SIMULATED devices that replay recorded GPU searches.

    python benchmarks/driver_scale.py SPACES [--study both|short|growth]

SPACES is a folder of KERNEL-GPU.csv.gz recordings (docs/search.md names the source). The clock is the driver's real
time plus the waits that are skipped, so a slow driver leaves devices idle just as it would on a cluster.
"""

import argparse
import asyncio
import csv
import gzip
import os
import resource
import selectors
import sys
import tempfile
import time
import types
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cubefarm as cf
from cubefarm.backends.device import Device
from cubefarm.calls.parse import parse_call
from cubefarm.measure.jobs import FinalDone, FinalJob, TrialsDone
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Outcome
from cubefarm.sweep.driver import Driver
from cubefarm.sweep.plan import Options, Plan

GPU = Device("cuda", "simulated", "sm_80")
MEASURED = {"status", "time_ms", "compile_ms", "samples_ms"}
RAY_SECONDS = 0.0007  # of the driver's own time for each job: Ray makes about 1,500 calls a second
TRIAL_RUNS, FINAL_RUNS, TRIAL_OVERHEAD = 3, 10, 0.003
CALLS = 512


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.skipped, loop = 0.0, self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                loop.skipped += timeout or 0
                return []

        super().__init__(Selector())

    def time(self):
        return time.process_time() + self.skipped


class SimulatedGpu:
    """It compiles and times in turn, so it is busy exactly when it has a job. A binary is built once a cluster."""

    device, width = GPU, 0

    def __init__(self, name, recordings, built):
        self.name, self.fails_with, self.recordings, self.built, self.busy = name, name, recordings, built, 0.0

    async def run(self, job):
        call, is_final = job.call, isinstance(job, FinalJob)
        recording, outcomes = self.recordings[call.text], []
        for variant in [outcome.variant for outcome in job.finalists] if is_final else job.variants:
            seconds, compile_seconds = recording[values := tuple(variant.config.values())]
            build = 0.0 if values in self.built else compile_seconds
            self.built.add(values)
            cost = TRIAL_OVERHEAD + (seconds or 0) * (FINAL_RUNS if is_final else TRIAL_RUNS)
            outcomes.append(Outcome(*variant, "ok" if seconds else "crashed", seconds, cost=cost, build_cost=build))
            if not is_final and sum(o.cost + o.build_cost for o in outcomes) > 1:
                break
        self.busy += (duration := sum(outcome.cost + outcome.build_cost for outcome in outcomes))
        asyncio.get_running_loop().skipped += RAY_SECONDS
        await asyncio.sleep(duration)
        if not is_final:
            return TrialsDone(tuple(outcomes))
        best = min(outcomes, key=lambda outcome: outcome.seconds)
        choices = (StoredChoice(*best.variant, "", best.seconds, 0.0),)
        entry = Entry(
            job.set_name, GPU, call.arguments, None, call.text, choices, None, None, "cold", 0.0, form=call.form
        )
        return FinalDone((), entry)


def read_recording(path):
    with gzip.open(path, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name not in MEASURED]
    times = {
        tuple(int(row[name]) for name in names): (
            float(row["time_ms"] or 0) / 1e3 or None,
            float(row["compile_ms"]) / 1e3,
        )
        for row in rows
    }
    return names, times


def declare(folder, kernel, calls):
    """A set for the kernel. Its calls take turns among the recordings, as if each GPU's were another shape's."""
    recorded = [read_recording(path) for path in sorted(folder.glob(f"{kernel}-*.csv.gz"))]
    names, whole = max(recorded, key=lambda recording: len(recording[1]))
    tables = [times for _, times in recorded if len(times) == len(whole)]
    module = sys.modules[kernel] = types.ModuleType(kernel)
    module.op = cf.TunableSet(kernel, reference=abs)
    module.op.tunable(
        lambda x, **config: None, name=kernel, space=[dict(zip(names, row, strict=True)) for row in whole]
    )
    return {f"{kernel}.op(f32[{1000 + n}])": tables[n % len(tables)] for n in range(calls)}


def simulate(folder, kernels, devices, calls, exhaustive):
    recordings = {call: table for k in kernels for call, table in declare(folder, k, calls // len(kernels)).items()}
    built = set()
    gpus = [SimulatedGpu(f"gpu {n}", recordings, built) for n in range(devices)]

    async def supply(driver):
        for gpu in gpus:
            driver.join(gpu)

    with tempfile.TemporaryDirectory() as scratch, asyncio.Runner(loop_factory=SkippingLoop) as runner:
        (journal := Journal(Path(scratch, "journal"))).open()
        plan = Plan([("", parse_call(call)) for call in recordings], Options(exhaustive=exhaustive))
        driver = Driver(plan, list(map(parse_call, recordings)), journal, {}, None)
        start, cpu = runner.get_loop().time(), time.process_time()
        runner.run(driver.run(supply))
        elapsed, cpu = runner.get_loop().time() - start, time.process_time() - cpu
    assert sum(verdict.entry is not None for verdict in journal.results.values()) == calls
    assert not exhaustive or driver.trials.total() == sum(map(len, recordings.values()))
    busy, megabytes = sum(gpu.busy for gpu in gpus) / devices / elapsed, resource.getrusage(0).ru_maxrss / 1024
    return (
        f"{devices:7} {calls:6} {driver.trials.total():9,} {elapsed:11,.0f} {busy:6.1%} {cpu:8.1f} "
        f"{cpu / driver.trials.total() * 1e6:11.0f} {megabytes:5.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", type=Path)
    parser.add_argument("--study", choices=["both", "short", "growth"])
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 16, 64, 128, 512])
    options = parser.parse_args()
    searches = [(devices, CALLS, False) for devices in options.devices]
    studies = {
        "both": (["convolution", "dedispersion"], searches),
        "short": (["convolution"], searches),  # runs of a millisecond, which is the driver's worst case
        "growth": (["dedispersion"], [(64, 9, True), (64, 30, True), (64, 90, True)]),
    }
    for study in [options.study] if options.study else studies:
        kernels, runs = studies[study]
        print(f"{study} (simulated)\ndevices  calls  outcomes  sweep time   busy driver s  us/outcome    MB")
        for run in runs:
            with ProcessPoolExecutor(1) as pool:  # a new process, for its own peak memory
                print(pool.submit(simulate, options.spaces, kernels, *run).result(), flush=True)


if __name__ == "__main__":
    main()
